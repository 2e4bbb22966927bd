//! The simulation repeats itself, and its checks can fail.

use std::process::{Command, Output};

use croupier_base::planted::Bug;
use croupier_sim::campaign::{Campaign, Report};
use croupier_sim::{Violation, trial};

/// Any change to the product moves the seeds that find a bug, so they are searched for.
const SEEDS_TO_FIND_A_BUG: u64 = 1500;

fn simulate(arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_croupier-sim"));
    command.args(arguments).output().unwrap()
}

fn history(arguments: &[&str]) -> String {
    let output = String::from_utf8(simulate(arguments).stdout).unwrap();
    let line = output.lines().find(|line| line.starts_with("history "));
    line.unwrap().to_owned()
}

#[test]
fn a_seed_has_one_history_in_any_process_and_beside_any_others() {
    let alone = history(&["--seeds", "20", "--threads", "1"]);
    assert_eq!(history(&["--seeds", "20", "--threads", "3"]), alone);
}

#[test]
fn a_log_does_not_change_the_history_and_another_seed_does() {
    let silent = history(&["--seed", "1"]);
    assert_eq!(history(&["--seed", "1", "--log"]), silent);
    assert_ne!(history(&["--seed", "2"]), silent);
}

#[test]
fn a_failure_says_how_to_replay_it() {
    let failed = simulate(&["--plant", "kept-debris", "--threads", "1"]);
    let complaint = String::from_utf8(failed.stderr).unwrap();
    let (_, replay) = complaint.split_once("replay: cargo xtask sim ").unwrap();
    let replayed = simulate(&Vec::from_iter(replay.lines().next().unwrap().split(' ')));
    assert!(!failed.status.success() && !replayed.status.success());
    let verdict = complaint.lines().next().unwrap();
    assert!(
        String::from_utf8(replayed.stderr)
            .unwrap()
            .contains(verdict)
    );
}

#[test]
fn many_seeds_in_which_something_never_happens_prove_too_little() {
    let idle = Report {
        seeds: 1000,
        ..Report::default()
    };
    assert!(!idle.missing_events().is_empty());
}

/// Returns the violation of the first seed that fails with the bug, and passes without it.
fn find(bug: Bug) -> Violation {
    let campaign = Campaign {
        seeds: 0..SEEDS_TO_FIND_A_BUG,
        time: None,
        threads: 1,
        bug: Some(bug),
        most_failures: 1,
    };
    let failure = campaign.run().unwrap().failures.pop_first();
    let (seed, outcome) = failure.expect("no seed finds the bug");
    assert_eq!(
        trial::run(seed, None).unwrap().violation,
        None,
        "seed {seed}"
    );
    outcome.violation.unwrap()
}

macro_rules! finds {
    ($($test:ident: $bug:ident as $violation:pat,)*) => {$(
        #[test]
        fn $test() {
            use Violation::*;
            let found = find(Bug::$bug);
            assert!(matches!(found, $violation), "{found}");
        }
    )*};
}

finds! {
    finds_a_reused_id: ReusedId as WrongRows(_) | LiveDeleted(_) | LostFile(_),
    finds_a_stale_leader: StaleLeader as LiveDeleted(_) | LostFile(_) | HealthyUnknown(_),
    finds_an_early_commit: EarlyCommit as LiveDeleted(_) | LostFile(_),
    finds_a_hasty_expiry: HastyExpiry as LiveDeleted(_) | LostFile(_),
    finds_an_unchecked_reboot: UncheckedReboot as WrongRows(_),
    finds_an_ignored_replica: IgnoredReplica as WrongRows(_) | NotMasked(_),
    finds_a_blind_placement: BlindPlacement as NotMasked(_),
    finds_a_worker_that_does_not_rejoin: NoRejoin as NoRecovery(_) | HealthyUnknown(_),
    finds_kept_debris: KeptDebris as Leak(_),
    finds_a_hasty_sweep: HastySweep as LiveDeleted(_),
    finds_an_early_upload: EarlyUpload as LiveDeleted(_) | LostFile(_),
    finds_a_missing_fence: NoFence as LiveDeleted(_) | LostFile(_),
}
