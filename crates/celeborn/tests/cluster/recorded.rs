//! What Celeborn's clients sent, and what they get back from us.

use croupier_celeborn::client::Shuffle;
use croupier_celeborn::protocol::control::{Content, Request};
use croupier_celeborn::protocol::{Bare, Header, Location, Mode, Place, Slice, Typed, pb, unpack};

use crate::recording::{self, CLIENTS, body, find, message};
use crate::support::{Machine, Wire, settings};

/// Whether a message is of a known type, and parses.
fn parses(message: &Bare) -> bool {
    macro_rules! any_of {
        ($($name:ident)*) => { $(message.parse::<pb::$name>().is_ok())||* };
    }
    any_of!(
        CheckQuota CheckQuotaResponse CheckWorkersAvailable CheckWorkersAvailableResponse
        RegisterApplicationInfo OneWayMessageResponse RequestSlots RequestSlotsResponse
        HeartbeatFromApplication HeartbeatFromApplicationResponse ApplicationLost
        ApplicationLostResponse ReserveSlots ReserveSlotsResponse CommitFiles CommitFilesResponse
        OpenStreamList OpenStreamListResponse ChunkFetchRequest BufferStreamEnd RegisterWorker
        RegisterWorkerResponse HeartbeatFromWorker HeartbeatFromWorkerResponse
        ReportWorkerUnavailable AuthenticationInitiationRequest AuthenticationInitiationResponse
        SaslRequest RegisterApplicationRequest RegisterApplicationResponse ApplicationMeta
    )
}

#[test]
fn every_frame_decodes_and_is_written_back_the_same() {
    for exchange in recording::all() {
        for frame in [&exchange.request].into_iter().chain(&exchange.reply) {
            let (header, body) = Header::decode_frame(frame).unwrap();
            assert_eq!(&header.frame(body), frame, "{}", exchange.what);
        }
        if let Some((_, number)) = exchange.what.split_once('#') {
            let request = message(&exchange.request);
            assert!(number.starts_with(&format!("{} ", request.kind)));
            assert!(parses(&request), "{}", exchange.what);
            let has_other_reply = matches!(
                request.kind,
                pb::SaslRequest::TYPE | pb::ChunkFetchRequest::TYPE
            ) || exchange.conversation == "ha_redirect";
            let reply = exchange.reply.as_ref().filter(|_| !has_other_reply);
            assert!(
                reply.is_none_or(|reply| parses(&message(reply))),
                "{}",
                exchange.what
            );
        }
    }
}

#[test]
fn we_write_java_as_the_older_client_does() {
    for exchange in
        recording::of(CLIENTS[0]).filter(|one| ["master", "worker rpc"].contains(&&*one.to))
    {
        let body = body(&exchange.request);
        let content = Request::decode(body).unwrap().content;
        assert!(body.ends_with(&content.encode()), "{}", exchange.what);
    }
}

#[tokio::test]
async fn the_master_replies_as_celeborn_s_did() {
    // The shuffles and applications that each one's heartbeat reports.
    for (client, totals) in CLIENTS.into_iter().zip([[0.0, 0.0], [2.0, 1.0]]) {
        let machine = Machine::new();
        let hosted = machine.master(&settings(&[]));
        let mut wire = Wire::to(machine.port()).await;
        // Two workers, since the job replicates.
        for conversation in ["client_0_7_0", "ha_redirect"] {
            wire.exchange(&find(conversation, "#1 ").request)
                .await
                .unwrap();
        }
        for exchange in recording::of(client).filter(|one| one.to == "master") {
            let reply = wire.exchange(&exchange.request).await.unwrap();
            if exchange.what == "CheckExistence" {
                assert_eq!(reply, exchange.reply());
                continue;
            }
            let (ours, theirs) = (message(&reply), message(exchange.reply()));
            match theirs.kind {
                pb::RequestSlotsResponse::TYPE => assert_eq!(offer(&ours), offer(&theirs)),
                pb::HeartbeatFromApplicationResponse::TYPE => {
                    let [ours, theirs] =
                        [ours, theirs].map(|reply| pb::HeartbeatFromApplicationResponse {
                            registered_shuffles: Vec::new(),
                            ..reply.parse().unwrap()
                        });
                    assert_eq!(ours, theirs);
                }
                pb::HeartbeatFromWorkerResponse::TYPE => {
                    let [ours, theirs] = [ours, theirs]
                        .map(|reply| reply.parse::<pb::HeartbeatFromWorkerResponse>().unwrap());
                    assert_eq!(
                        (ours.registered, ours.event),
                        (theirs.registered, theirs.event)
                    );
                }
                _ => assert_eq!(ours, theirs, "{}", exchange.what),
            }
        }
        let metrics = hosted.master.metrics();
        let total = |name| {
            metrics
                .iter()
                .find(|one| one.name() == name)
                .unwrap()
                .read()
                .value()
        };
        assert_eq!(
            ["ShuffleTotalCount", "ApplicationTotalCount"].map(total),
            totals
        );
    }
}

/// An offer, less the choice of workers and disks.
fn offer(reply: &Bare) -> impl PartialEq + std::fmt::Debug + use<> {
    let reply: pb::RequestSlotsResponse = reply.parse().unwrap();
    let packed = reply.packed_worker_resource.values();
    let copies = packed.flat_map(|one| unpack(one.locations.as_ref().unwrap()).unwrap());
    let mut copies = Vec::from_iter(copies.map(|one| {
        let place = &one.place;
        (
            one.file_name(),
            one.peer.is_some(),
            place.storage_type,
            place.available_storage_types,
        )
    }));
    copies.sort();
    (reply.status, reply.worker_resource.len(), copies)
}

#[tokio::test]
async fn a_worker_replies_as_celeborn_s_did() {
    for client in CLIENTS {
        let (host, machine) = (Machine::new(), Machine::new());
        let _master = host.master(&settings(&[]));
        let worker = machine.worker(&settings(&[]), &[host.port()]).await;
        let mut rpc = Wire::to(worker.id().rpc_port).await;

        // The recorded reservations name other workers, so the recorded pushes get their own.
        let (push, replica) = (find(client, "PushMergedData"), find(client, "(replica)"));
        let Ok((Header::PushMergedData { shuffle_key, .. }, batch)) =
            Header::decode_frame(&push.request)
        else {
            panic!("not a merged push");
        };
        let place = Place {
            worker: worker.id().clone().into(),
            mount_point: "".into(),
            storage_type: 1,
            available_storage_types: 2,
        };
        let copy = |mode| Location {
            id: 0,
            epoch: 0,
            mode,
            place: place.clone(),
            peer: None,
        };
        let shuffle = Shuffle {
            key: shuffle_key.parse().unwrap(),
            locations: [Mode::Primary, Mode::Replica].map(copy).into(),
        };
        shuffle.reserve().await.unwrap();
        for (exchange, port) in [
            (push, worker.id().push_port),
            (replica, worker.id().replicate_port),
        ] {
            let reply = Wire::to(port).await.exchange(&exchange.request).await;
            assert_eq!(reply.unwrap(), exchange.reply());
        }

        let mut commit: pb::CommitFiles = message(&find(client, "#30").request).parse().unwrap();
        (commit.shuffle_id, commit.primary_ids) = (shuffle.key.shuffle_id, vec!["0-0".to_owned()]);
        commit.replica_ids.clear();
        let ours: pb::CommitFilesResponse = rpc.ask("WorkerEndpoint", &commit).await.unwrap();
        let theirs: pb::CommitFilesResponse = message(find(client, "#30").reply()).parse().unwrap();
        let infos = theirs.committed_primary_storage_infos.values();
        let their_info = infos
            .chain(theirs.committed_replica_storage_infos.values())
            .next()
            .unwrap();
        let size = batch.len() as i64;
        let expected = pb::StorageInfo {
            // The recorded worker calls its disk an SSD, which clients treat alike.
            storage_type: place.storage_type,
            file_size: size,
            chunk_offsets: vec![0, size],
            ..their_info.clone()
        };
        assert_eq!(
            (ours.status, &ours.committed_primary_storage_infos["0-0"]),
            (theirs.status, &expected)
        );

        let mut open: pb::OpenStreamList = message(&find(client, "#80").request).parse().unwrap();
        open.shuffle_key = shuffle_key.to_owned();
        let mut fetch = Wire::to(worker.id().fetch_port).await;
        let opened = fetch.rpc(&open.to_bare().encode()).await.unwrap();
        let opened: pb::OpenStreamListResponse = Bare::decode(&opened).unwrap().parse().unwrap();
        let statuses = Vec::from_iter(opened.stream_handler_opt.iter().map(|one| one.status));
        assert_eq!(statuses, [0, 51, 51]);
        let stream_id = opened.stream_handler_opt[0]
            .stream_handler
            .as_ref()
            .unwrap()
            .stream_id;
        let chunk: pb::ChunkFetchRequest = message(&find(client, "#63").request).parse().unwrap();
        let slice = Slice {
            stream_id,
            ..chunk.slice.unwrap()
        };
        let request = pb::ChunkFetchRequest { slice: Some(slice) }
            .to_bare()
            .encode();
        let reply = fetch
            .exchange(&Header::RpcRequest { id: 2 }.frame(&request))
            .await;
        assert_eq!(
            reply.unwrap(),
            Header::ChunkFetchSuccess(slice).frame(batch)
        );

        let exists = recording::of(client)
            .find(|one| one.to == "worker rpc")
            .unwrap();
        assert_eq!(rpc.exchange(&exists.request).await.unwrap(), exists.reply());
        let reserve = find(client, "#28");
        assert_eq!(
            message(&rpc.exchange(&reserve.request).await.unwrap()),
            message(reserve.reply())
        );
    }
}

#[test]
fn a_follower_s_exception_names_the_leader() {
    let Ok(Content::Failure(exception)) = Content::decode(body(find("ha_redirect", "#1").reply()))
    else {
        panic!("not an exception");
    };
    assert_eq!(exception.leader.unwrap().internal_peer, "127.0.0.1:21645");
}
