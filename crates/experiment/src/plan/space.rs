//! What `tune` searches.

use std::collections::HashSet;
use std::time::Duration;

use knobs::Profile;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::reach::{ALREADY, Findings, NEEDS_REBOOT};
use super::settings::is_boot_word;
use super::{Arm, Plan, Settings, Survey};
use crate::Error;

/// What a search may spend, the confirmation of its winner included.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Budget {
    #[serde(rename = "seconds", with = "crate::method::seconds")]
    Time(Duration),
    Trials(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Space {
    pub budget: Budget,
    pub settings: Vec<Dimension>,
    /// The whole profile, which gives the selectors and the order of keys.
    pub frame: Settings,
    /// The host's own settings that every trial keeps.
    pub held: Settings,
    /// The active profile's kernel arguments and modules, with which every trial ran.
    #[serde(default)]
    pub booted: Settings,
    /// The active profile's keys that did not hold at the start.
    #[serde(default)]
    pub adrift: HashSet<String>,
}

/// A setting and its values. It may also be left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Dimension {
    pub key: String,
    pub values: Vec<Value>,
}

impl Space {
    /// Fills in the space and the baseline of `plan`.
    pub fn lay_out(
        profile: &Profile,
        budget: Budget,
        survey: &Survey,
        plan: &mut Plan,
    ) -> Result<(), Error> {
        let own = Settings::of(profile);
        survey.vet(&own, &mut Findings::default())?;
        let mut frame = own.clone();
        let mut findings = Findings::default();
        let mut settings: Vec<Dimension> = Vec::new();
        let listed = profile
            .alternatives()
            .flat_map(|(key, values)| values.iter().map(move |value| (key, value)));
        for (key, value) in own.variables().map(|key| (key, &own.0[key])).chain(listed) {
            if key.starts_with("cmdline.") && value.is_array() {
                findings.omit(key, NEEDS_REBOOT);
                continue;
            }
            if let Some(reason) = why_not_to_try(key, value, &own, survey) {
                let named = format!("{key} = {}", knobs::toml_value(value));
                findings
                    .omit(if value == true && is_boot_word(key) { key } else { &named }, reason);
            } else if let Some(known) = settings.iter_mut().find(|known| known.key == key) {
                known.values.extend((!known.values.contains(value)).then(|| value.clone()));
            } else {
                frame.0.entry(key.to_owned()).or_insert_with(|| value.clone());
                settings.push(Dimension { key: key.to_owned(), values: vec![value.clone()] });
            }
        }
        if settings.is_empty() {
            let reasons =
                findings.omissions.iter().map(|each| format!("\n  {}: {}", each.key, each.reason));
            return Err(Error::Invalid(format!(
                "{} has no setting to search here{}",
                profile.name,
                reasons.collect::<String>()
            )));
        }
        plan.arms.push(Arm::as_it_is(survey));
        plan.not_measured = findings.omissions;
        let is_searched = |key: &str| settings.iter().any(|setting| setting.key == key);
        let is_named = |key: &str| {
            own.0.contains_key(key) || profile.alternatives().any(|(named, _)| named == key)
        };
        let held = survey.held(|key| is_named(key) && !is_searched(key))?;
        let (booted, adrift) = (survey.active.at_boot(), survey.adrift()?);
        plan.space = Some(Self { budget, settings, frame, held, booted, adrift });
        Ok(())
    }

    /// Of each setting, leaving it out counted as one.
    pub fn value_counts(&self) -> Vec<usize> {
        self.settings.iter().map(|setting| setting.values.len() + 1).collect()
    }

    pub fn holds(&self, choice: &[usize]) -> bool {
        let counts = self.value_counts();
        choice.len() == counts.len()
            && choice.iter().zip(counts).all(|(&value, count)| value < count)
    }

    pub fn settings_of(&self, choice: &[usize]) -> Settings {
        let mut settings = self.frame.clone();
        let picked: Vec<_> =
            self.settings.iter().zip(choice).filter(|(_, value)| **value > 0).collect();
        for (setting, value) in &picked {
            settings.0.insert(setting.key.clone(), setting.values[**value - 1].clone());
        }
        settings.retaining(|key| picked.iter().any(|(setting, _)| setting.key == key))
    }
}

/// None if the value can be set, either among the profile's other settings or alone.
fn why_not_to_try(key: &str, value: &Value, profile: &Settings, survey: &Survey) -> Option<String> {
    let mut variant = profile.clone();
    variant.0.insert(key.to_owned(), value.clone());
    let obstacle = |settings: Settings| {
        let mut learnt = Findings::default();
        match survey.vet(&settings, &mut learnt) {
            Err(refusal) => Some(refusal.to_string()),
            Ok(usable) if usable.0.contains_key(key) => {
                learnt.already.contains(key).then(|| ALREADY.to_owned())
            }
            Ok(_) => {
                let omission = learnt.omissions.into_iter().find(|omission| omission.key == key);
                Some(
                    omission.map_or("it needs a setting that can't be tried".to_owned(), |own| {
                        own.reason
                    }),
                )
            }
        }
    };
    let among_the_others = obstacle(variant.retaining(|_| true))?;
    obstacle(variant.retaining(|other| other == key)).and(Some(among_the_others))
}
