//! A limit that is set at the master reaches a push.

use croupier_celeborn::dynamic::Level;
use croupier_celeborn::master::Standing;
use croupier_celeborn::protocol::Status;

use crate::support::{Machine, beating_fast, eventually, push, settings, soon, write};

const USER_LIMIT: &str = "celeborn.worker.congestionControl.userProduceSpeed.high.watermark";

#[tokio::test]
async fn a_running_shuffle_is_held_to_a_limit_from_when_it_is_set_until_it_is_deleted() {
    let (host, machine) = (Machine::new(), Machine::new());
    let running = host.master(&settings(&[]));
    let worker = (machine.worker(&beating_fast(&settings(&[])), &[host.port()])).await;
    running.sees(worker.id(), Standing::Available).await;
    let shuffle = write(&host.connect().await, "app-0", false).await;

    let (master, user) = (&running.master, Level::named("default", "default"));
    let limit = [(USER_LIMIT.to_owned(), "1b".to_owned())];
    master.upsert_settings(&user, limit.into()).await.unwrap();
    let pushing = async {
        loop {
            if let [status] = push(&shuffle).await.unwrap()[..] {
                return status;
            }
        }
    };
    let lifting = async {
        eventually("a reply is held", || {
            let mut metrics = worker.metrics().into_iter();
            metrics.any(|one| one.name() == "HeldPushReplies" && one.read().value() > 0.0)
        })
        .await;
        let keys = vec![USER_LIMIT.to_owned()];
        master.delete_settings(&user, keys).await.unwrap();
    };
    let (status, ()) = tokio::join!(soon(pushing), lifting);
    assert_eq!(status, Status::PrimaryCongested as u8);
    while !soon(push(&shuffle)).await.unwrap().is_empty() {}
}
