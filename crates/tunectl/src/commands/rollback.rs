//! `tunectl rollback`.

use std::process::ExitCode;

use anyhow::Result;
use hosttune::SettingState;

use crate::text::{self, plural};

#[derive(clap::Args)]
pub struct Args {
    /// Go back only to what was active after this entry of `tunectl history`
    #[arg(long, value_name = "N")]
    to: Option<u64>,
}

pub fn run(args: Args, json: bool) -> Result<ExitCode> {
    // Caught and then ignored: half a rollback is worse than a whole one.
    super::catch(&super::ENDINGS)?;
    let report = super::tuner().rollback(args.to)?;
    report.warnings.iter().for_each(|warning| text::warn(warning));
    text::output(json, &report, |report| super::apply::render(report, "changed"));
    match report.count(SettingState::Failed) {
        0 => Ok(ExitCode::SUCCESS),
        failed => {
            let failed = plural(failed, "setting");
            text::error(&format!(
                "{failed} could not be written; no original is lost, so mend the cause and run this again"
            ));
            Ok(ExitCode::from(if report.changed == 0 { 2 } else { 4 }))
        }
    }
}
