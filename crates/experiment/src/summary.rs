//! What a record's trials come to.

use std::collections::BTreeMap;

use serde::Serialize;
use stats::{Verdict, median};

use crate::plan::{Comparison, Role};
use crate::record::{Change, Doubt, Latency, Measurement, Outcome, Record, Trial};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Summary {
    pub verdict: Verdict,
    pub finished: bool,
    pub comparisons: Vec<Finding>,
    pub arms: Vec<Figures>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Finding {
    #[serde(flatten)]
    pub comparison: Comparison,
    /// None if it was not measured.
    pub verdict: Option<Verdict>,
    /// What a pair is made of: "run" or "boot".
    pub unit: &'static str,
    pub pairs: usize,
    pub change: Option<Change>,
    pub detectable_percent: Option<f64>,
}

/// The medians of an arm's trials under one workload.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Figures {
    pub name: String,
    pub workload: usize,
    pub arm: usize,
    pub trials: usize,
    pub score: f64,
    pub requests_per_second: Option<f64>,
    pub latency_us: Option<Latency>,
    pub cpu_busy: Vec<Option<f64>>,
    #[serde(skip)]
    pub scores: Vec<f64>,
}

impl Summary {
    pub fn new(record: &Record) -> Self {
        let plan = &record.plan;
        let comparisons: Vec<_> =
            (0..plan.comparisons.len()).map(|index| finding(record, index)).collect();
        let arms = (0..plan.workloads.len())
            .flat_map(|workload| {
                (0..plan.arms.len()).filter_map(move |arm| figures(record, workload, arm))
            })
            .collect();
        let wholes = comparisons.iter().filter(|finding| finding.comparison.role == Role::Whole);
        // A harm to any workload outweighs a gain in the others, and so does one that it breaks.
        let is_broken = plan
            .measured()
            .any(|(index, each)| each.role == Role::Whole && record.abandoned(index).is_some());
        let verdict =
            [Verdict::Worse, Verdict::Better, Verdict::Inconclusive, Verdict::NoDifference]
                .into_iter()
                .filter(|&verdict| verdict == Verdict::Worse || !is_broken)
                .find(|&verdict| wholes.clone().any(|finding| finding.verdict == Some(verdict)))
                .unwrap_or(Verdict::Inconclusive);
        Self {
            verdict,
            finished: record.is_finished(),
            comparisons,
            arms,
            warnings: warnings(record),
        }
    }

    pub fn figures(&self, workload: usize, arm: usize) -> Option<&Figures> {
        self.arms.iter().find(|figures| (figures.workload, figures.arm) == (workload, arm))
    }

    pub fn findings(&self, workload: usize) -> impl Iterator<Item = &Finding> + Clone {
        self.comparisons.iter().filter(move |finding| finding.comparison.workload == workload)
    }
}

fn finding(record: &Record, index: usize) -> Finding {
    let comparison = record.plan.comparisons[index].clone();
    let estimate = record.plan.rule(&comparison).judge(&record.gains(index));
    let sign = record.plan.sign(comparison.workload);
    // Two sides that both score a timeout only look alike.
    let mut flags = record
        .sides(index)
        .filter_map(|(.., trial)| trial.measurement())
        .flat_map(|each| &each.flags);
    let is_capped = flags.any(|flag| flag.kind == Doubt::PercentileFailed);
    let verdict = estimate
        .map(|estimate| estimate.verdict)
        .filter(|&verdict| verdict != Verdict::NoDifference || !is_capped);
    Finding {
        verdict: comparison
            .not_measured
            .is_none()
            .then_some(verdict.unwrap_or(Verdict::Inconclusive)),
        unit: if record.plan.spans_boots(&comparison) { "boot" } else { "run" },
        pairs: estimate.map_or(0, |estimate| estimate.pairs),
        change: estimate.map(|each| Change::new(sign, each.gain, each.low, each.high)),
        detectable_percent: estimate
            .map(|each| Change::new(sign, each.detectable, 0.0, 0.0).percent.abs()),
        comparison,
    }
}

fn figures(record: &Record, workload: usize, arm: usize) -> Option<Figures> {
    let measured: Vec<&Measurement> = (record.plan.measured())
        .filter(|(_, comparison)| comparison.workload == workload)
        .flat_map(|(index, _)| record.sides(index))
        .filter_map(|(_, side, trial)| trial.measurement().filter(|_| side == arm))
        .collect();
    let middle = |pick: &dyn Fn(&Measurement) -> Option<f64>| {
        median(measured.iter().filter_map(|each| pick(each)))
    };
    let at = |point: usize| middle(&|each| Some(each.latency_us?.curve()[point]));
    let cpus = measured.iter().map(|each| each.cpu_busy.len()).max()?;
    Some(Figures {
        name: record.plan.arms[arm].name.clone(),
        workload,
        arm,
        trials: measured.len(),
        score: middle(&|each| Some(each.score))?,
        requests_per_second: middle(&|each| each.requests_per_second),
        latency_us: at(0)
            .map(|_| Latency::from_curve(std::array::from_fn(|point| at(point).unwrap_or(0.0)))),
        cpu_busy: (0..cpus)
            .map(|cpu| middle(&|each| (*each.cpu_busy.get(cpu)?).map(f64::from)))
            .collect(),
        scores: measured.iter().map(|each| each.score).collect(),
    })
}

/// One line for each kind of doubt, with its count and its latest instance.
fn warnings(record: &Record) -> Vec<String> {
    let mut kinds: BTreeMap<&str, (usize, &str)> = BTreeMap::new();
    for (kind, detail) in record.trials.iter().flat_map(doubts) {
        let seen = kinds.entry(kind).or_default();
        *seen = (seen.0 + 1, detail);
    }
    let total = record.trials.len();
    (kinds.into_iter())
        .map(|(kind, (count, detail))| {
            format!("{count} of {total} trials {kind} (the last: {detail})")
        })
        .chain((0..record.plan.comparisons.len()).filter_map(|index| record.abandoned(index)))
        .collect()
}

fn doubts(trial: &Trial) -> Vec<(&'static str, &str)> {
    let describe = |doubt| match doubt {
        Doubt::Errors => "had errors",
        Doubt::NoAnswers => "got no good answer at all",
        Doubt::PercentileFailed => "failed so many requests that they score as a timeout",
        Doubt::ClientSaturated => "were limited by the client, which hides gains",
        Doubt::Steal => "lost CPU time to the hypervisor",
        Doubt::AllowanceExceeded => "hit an EC2 network allowance, which no tuning lifts",
        Doubt::NotInEffect => "ran with a setting not in effect",
        Doubt::BoundNeverMet => "met the latency bound at no rate",
    };
    match &trial.outcome {
        Outcome::Measured(measured) => {
            measured.flags.iter().map(|flag| (describe(flag.kind), flag.detail.as_str())).collect()
        }
        Outcome::Failed(cause) => vec![("failed and don't count", cause)],
        Outcome::Spoiled(cause) => vec![("lost a client and don't count", cause)],
    }
}
