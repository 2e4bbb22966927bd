//! A peer that has not authenticated gets little, and not for long.

use super::*;

#[test]
fn a_large_frame_is_refused_before_it_has_arrived() {
    let node = SASL.start(&[]);
    let mut peer = node.connect();
    peer.write(
        &framed(Frame::RpcRequest {
            request_id: 1,
            body: &[0; 5000],
        })[..100],
    );
    assert_contains(peer.receive_rpc().unwrap_err(), "over 4096 bytes");
    assert_eq!(peer.receive(), Reply::Closed);
    assert_refused(&node, "bad_handshake", 1);
}

#[test]
fn a_silent_or_dawdling_peer_runs_into_the_deadline() {
    for mode in [SASL, SASL.inside_tls()] {
        let node = mode.start(&[("croupier.auth.timeout", "100ms")]);
        let (mut silent, mut dawdling) = (node.connect(), mode.dial(&node));
        let wire = dawdling.seal(&[0; 8]);
        dawdling.write_wire(&wire[..4]);
        assert_eq!(
            (silent.receive(), dawdling.receive()),
            (Reply::Closed, Reply::Closed)
        );
        assert_refused(&node, "timeout", 2);
    }
}

#[test]
fn an_aes_client_counts_as_a_stranger_until_it_uses_its_key() {
    let node = GCM_2.start(&[]);
    let executor = node.register("app", "1", &[0]);
    let mut peer = GCM_2.log_in(&node, "app", SECRET).unwrap();
    assert_eq!(node.metric("pendingHandshakes"), 1);
    peer.ask(executor.local_dirs()).unwrap();
    assert_eq!(node.metric("pendingHandshakes"), 0);
}

#[test]
fn strangers_give_way_to_each_other_and_not_to_clients() {
    let node = SASL.start(&[("croupier.auth.maxHandshakes", "4")]);
    let executor = node.register("app", "1", &[0]);
    let blocks = executor.write_map(0, &[100]);
    let mut earlier = SASL.log_in(&node, "app", SECRET).unwrap();
    let mut strangers: Vec<_> = (0..20).map(|_| node.connect()).collect();
    assert_refused(&node, "crowded", 16);
    assert_eq!(node.metric("pendingHandshakes"), 4);
    assert_eq!(strangers[0].receive(), Reply::Closed);

    let mut later = SASL.log_in(&node, "app", SECRET).unwrap();
    earlier.assert_fetches(executor.fetch(&[(0, 0)]), &blocks);
    later.assert_fetches(executor.fetch(&[(0, 0)]), &blocks);
}

#[test]
fn when_descriptors_run_out_strangers_go_before_idle_clients() {
    let node = SASL.start(&[("croupier.descriptors.limit", "80")]);
    let executor = node.register("app", "1", &[0]);
    let mut idle = SASL.log_in(&node, "app", SECRET).unwrap();
    let _strangers: Vec<_> = (0..30).map(|_| node.connect()).collect();
    let mut newcomer = SASL.log_in(&node, "app", SECRET).unwrap();
    assert!(node.metric("evictedConnections") > 0);
    newcomer.ask(executor.local_dirs()).unwrap();
    idle.ask(executor.local_dirs()).unwrap();
}

#[test]
fn a_port_check_is_not_a_refusal() {
    let node = SASL.inside_tls().start(&[]);
    let check = node.connect();
    until(|| node.metric("pendingHandshakes") == 1);
    drop(check);
    until(|| node.metric("numActiveConnections") == 0);
    assert_eq!(
        node.metric("securityRefusals") + node.metric("numCaughtExceptions"),
        0
    );
}
