//! What a worker that holds a shuffle does when its pod is deleted, for each reason to delete it.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use croupier_bench::remote::{Batches, Stage, Traffic};
use croupier_celeborn::client::{Connection, Shuffle};
use croupier_celeborn::protocol::ShuffleKey;
use serde_json::json;
use xtask::network::Network;

use super::api_server::{Answer, ApiServer};
use super::pod::{Pod, Running};
use super::release::Release;
use crate::interop::case::Context;

const PARTITIONS: u32 = 4;
/// What `croupier drain --wait` prints while the shuffle is there.
const HELD: &str = "waiting for app";

pub fn check(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let render = |worker| {
        Release::render(
            sandbox,
            &json!({"master": {"replicas": 1}, "worker": worker}),
        )
    };
    let (release, fleeting) = (
        render(json!({}))?,
        render(json!({"dataVolume": {"emptyDir": {}}}))?,
    );
    let mut network = Network::new(sandbox)?;
    let api = ApiServer::start(context, Answer::Replicas(3))?;
    let master = Pod::new(context, &mut network, "master", 0)?;
    let pod = Pod::new(context, &mut network, "worker", 2)?;
    let (master, worker) = (master.start(&release)?, pod.start(&release)?);
    let await_slots = || {
        sandbox.wait_until("an available worker", || {
            Ok(master.metric("AvailableWorkerCount").ok() == Some(1))
        })
    };
    let runtime = croupier_bench::runtime()?;
    let driver = runtime.block_on(connect(master.address("rpc")?))?;
    let read =
        |stage: &Stage| runtime.block_on(stage.read_all(stage.primaries(), Traffic::TRICKLE));
    await_slots()?;
    let stage = runtime.block_on(write(&driver, &pod, 0))?;

    // An update does not wait for the shuffle, which is there again afterwards.
    worker.begin_pre_stop()?.finish()?;
    require_draining(&worker, false)?;
    worker.terminate()?;
    let worker = pod.start(&release)?;
    read(&stage)?;

    // Nor does uninstalling.
    api.answer(Answer::Failure(404));
    worker.begin_pre_stop()?.wait()?;
    require_draining(&worker, false)?;

    // In doubt it drains, until it learns that it is still wanted.
    api.answer(Answer::Failure(503));
    let mut hook = worker.begin_pre_stop()?;
    hook.wait_for_line(HELD)?;
    api.answer(Answer::Replicas(3));
    hook.finish()?;
    worker.terminate()?;
    let worker = pod.start(&release)?;
    require_draining(&worker, false)?;

    // An operator's own drain outlasts an update, even one at which the hook drains too.
    ensure!(worker.croupier(&["drain"]).is_err(), "nothing holds it");
    api.answer(Answer::Failure(503));
    let mut hook = worker.begin_pre_stop()?;
    hook.wait_for_line(HELD)?;
    api.answer(Answer::Replicas(3));
    hook.finish()?;
    worker.terminate()?;
    let worker = pod.start(&release)?;
    require_draining(&worker, true)?;
    worker.croupier(&["drain", "--cancel"])?;

    // Scaling down waits, through more than one round of the hook, and readers are served.
    api.answer(Answer::Replicas(2));
    let mut hook = worker.begin_pre_stop()?;
    hook.wait_for_line(HELD)?;
    api.answer(Answer::Replicas(0));
    hook.wait_for_line(HELD)?;
    worker.require_alive_but_not_ready()?;
    read(&stage)?;
    runtime.block_on(stage.shuffle.unregister(&driver))?;
    hook.finish()?;
    worker.terminate()?;

    // Scaled up again, it takes data. With that in an emptyDir, even an update waits.
    api.answer(Answer::Replicas(3));
    let worker = pod.start(&fleeting)?;
    await_slots()?;
    runtime.block_on(write(&driver, &pod, 1))?;
    worker.begin_pre_stop()?.wait_for_line(HELD).map(drop)
}

async fn connect(master: SocketAddr) -> Result<Connection> {
    Ok(Connection::open(&master.ip().to_string(), master.port()).await?)
}

async fn write(master: &Connection, worker: &Pod<'_>, shuffle_id: i32) -> Result<Stage> {
    let key = ShuffleKey::new("app", shuffle_id)?;
    let mut shuffle = Shuffle::place(master, key, PARTITIONS, false).await?;
    // Only the pods can resolve each other's names.
    for location in &mut shuffle.locations {
        let host = &mut Arc::make_mut(&mut location.place.worker).host;
        ensure!(
            host == "shuffle-worker-2.shuffle-worker.spark.svc",
            "{host}"
        );
        *host = worker.host.address.to_string();
    }
    let stage = Stage::reserve_placed(shuffle, &Batches::new(2, PARTITIONS, 1, 1024)).await?;
    stage.push(Traffic::TRICKLE).await?;
    stage.commit().await?;
    Ok(stage)
}

fn require_draining(worker: &Running, expected: bool) -> Result<()> {
    let is_draining = worker.metric("IsDecommissioningWorker")? == 1;
    ensure!(is_draining == expected, "it drains: {is_draining}");
    Ok(())
}
