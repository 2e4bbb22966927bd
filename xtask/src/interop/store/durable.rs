//! Durable commits and no replicas, on a worker that loses its machine.

use anyhow::{Context as _, Result, ensure};
use xtask::settings::Settings;

use super::daemons::{Daemons, durable_commits};
use super::server::Server;
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::eager_worker;
use crate::interop::celeborn::job::{Client, Job, Phase};

/// First another machine takes its place. Then that one is lost too, and none does.
pub fn machine_lost(context: &Context, store: &mut dyn Server) -> Result<()> {
    let (place, settings) = ((&*context.binary, &context.sandbox), eager_worker());
    let settings = settings.and(&durable_commits());
    let mut daemons = Daemons::start(place, &store.access(), &settings, None)?;
    let master = [daemons.master.address("master")?];
    let mut job = Job::start_as_documented(place.1, &Client::V0_5, &master, &Settings::new())?;
    replace(&mut job, &mut daemons, store).context("the worker that was replaced")?;
    abandon(context, job, daemons, store).context("the worker that never returned")
}

/// A [`Job`] requires the right rows, that no task fails, and that no map runs again.
fn replace(job: &mut Job, daemons: &mut Daemons, store: &mut dyn Server) -> Result<()> {
    let mut stored = 0;
    job.shuffle_through(Phase::Fetch, || {
        let address = daemons.worker.address("fetch")?;
        daemons.lose_machine()?;
        stored = store.shuffle_bytes()?;
        daemons.replace_machine()?;
        let now = daemons.worker.address("fetch")?;
        ensure!(now == address, "it moved from {address} to {now}");
        Ok(())
    })?;
    // Two of the four reducers had not begun.
    let read = daemons.store_bytes("read")?;
    ensure!(
        stored > 0 && read > stored / 3,
        "it read {read} of the store's {stored} bytes"
    );
    Ok(())
}

fn abandon(
    context: &Context,
    mut job: Job,
    mut daemons: Daemons,
    store: &mut dyn Server,
) -> Result<()> {
    let sandbox = &context.sandbox;
    let workload = job.write()?;
    daemons.lose_machine()?;

    // With a live worker on a busy machine, these times would be too short.
    let hurried = Settings::new()
        .with("celeborn.master.heartbeat.worker.timeout", "2s")
        .with("croupier.store.sweepInterval", "1s");
    let master = &mut daemons.master;
    master.stop()?;
    master.launch = master.launch.clone().with_settings(&hurried);
    master.start_again(sandbox)?;
    sandbox.wait_until("the worker to be lost", || {
        Ok(master.metric("LostWorkerCount")? == 1)
    })?;
    let sweeps = master.metric("storeSweeps")?;
    sandbox.wait_until("two sweeps", || {
        Ok(master.metric("storeSweeps")? > sweeps + 1)
    })?;
    let (stored, written) = (store.shuffle_bytes()?, workload.written);
    ensure!(
        stored >= written,
        "only {stored} bytes are left of a live shuffle of {written}"
    );

    job.finish()?;
    sandbox.wait_until("the master to clear the store", || {
        Ok(store.shuffle_data()?.is_empty())
    })
}
