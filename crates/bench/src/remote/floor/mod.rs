//! The least that any worker must do: receive pushes, store them and send them back. It knows no
//! partitions, so what a worker costs beyond it is the price of sorting batches out.

mod client;
mod server;

pub use client::Floor;
pub use server::{LISTENING, serve};

/// Requests, as the body of an RPC. The reply to a commit is the number of chunks.
const COMMIT: &[u8] = b"commit";
const DELETE: &[u8] = b"delete";

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;
    use crate::remote::{Batches, Traffic};

    #[tokio::test]
    async fn every_batch_comes_back_round_after_round_and_no_file_stays() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("data");
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let floor = Floor::at(listener.local_addr().unwrap());
        let rounds = async {
            let batches = Batches::new(5, 500, 1, 4 << 10);
            for traffic in [Traffic::merged(3), Traffic::PIPELINED] {
                floor.push(&batches, traffic).await.unwrap();
                let chunks = floor.commit().await.unwrap();
                assert!(chunks > 1);
                floor.read_all(&batches, chunks, traffic).await.unwrap();
                assert!(floor.read_all(&batches, chunks - 1, traffic).await.is_err());
                floor.delete().await.unwrap();
                assert!(!file.exists());
            }
        };
        tokio::select! {
            ended = server::accept(listener, &file) => panic!("{ended:?}"),
            () = rounds => {}
        }
    }
}
