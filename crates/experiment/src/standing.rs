//! How far each comparison of a record has come.

use std::collections::BTreeMap;

use stats::mean;

use crate::record::{Outcome, Purpose, Record, Trial};

impl Record {
    /// The pair, arm and trial of each trial of a comparison.
    pub fn sides(&self, index: usize) -> impl DoubleEndedIterator<Item = (usize, usize, &Trial)> {
        self.trials.iter().filter_map(move |trial| match trial.purpose {
            Purpose::Side { comparison, pair, arm } if comparison == index => {
                Some((pair, arm, trial))
            }
            _ => None,
        })
    }

    /// The trials of the search, with their choices.
    pub fn searched(&self) -> impl Iterator<Item = (&[usize], &Trial)> {
        self.trials.iter().filter_map(|trial| match &trial.purpose {
            Purpose::Search { choice } => Some((choice.as_slice(), trial)),
            Purpose::Side { .. } => None,
        })
    }

    /// The candidate's gain, as a logarithm, in each pair that has both its sides.
    pub fn gains(&self, index: usize) -> Vec<f64> {
        let comparison = &self.plan.comparisons[index];
        let mut pairs: BTreeMap<usize, [Vec<f64>; 2]> = BTreeMap::new();
        for (pair, arm, trial) in self.sides(index) {
            let side =
                &mut pairs.entry(pair).or_default()[usize::from(arm == comparison.candidate)];
            side.extend(trial.measurement().map(|measurement| measurement.score.ln()));
        }
        let sign = self.plan.sign(comparison.workload);
        (pairs.values().filter(|sides| sides.iter().all(|side| !side.is_empty())))
            .map(|[base, candidate]| sign * (mean(candidate) - mean(base)))
            .collect()
    }

    /// Why a comparison was given up: one of its arms failed three times running.
    pub fn abandoned(&self, index: usize) -> Option<String> {
        let comparison = &self.plan.comparisons[index];
        [comparison.base, comparison.candidate].into_iter().find_map(|wanted| {
            let own = self.sides(index).rev().filter(|&(_, arm, _)| arm == wanted);
            let mut failures = own.map_while(|(_, _, trial)| match &trial.outcome {
                Outcome::Failed(cause) => Some(cause),
                _ => None,
            });
            let cause = failures.nth(2)?;
            Some(format!("\"{}\" failed three times running: {cause}", self.plan.arms[wanted].name))
        })
    }

    /// Whether a comparison needs more pairs.
    pub fn is_open(&self, index: usize) -> bool {
        let comparison = &self.plan.comparisons[index];
        if comparison.not_measured.is_some() || self.abandoned(index).is_some() {
            return false;
        }
        let (rule, gains) = (self.plan.rule(comparison), self.gains(index));
        gains.len() < rule.pairs && (self.plan.method.all_pairs || !rule.settled(&gains))
    }

    pub fn is_finished(&self) -> bool {
        let searching = self.plan.space.is_some() && self.winner.is_none();
        !searching && (0..self.plan.comparisons.len()).all(|index| !self.is_open(index))
    }
}
