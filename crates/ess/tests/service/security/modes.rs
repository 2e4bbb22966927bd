//! Every mode carries blocks, and keeps the promises of the plain one.

use croupier_disk::Op;
use croupier_ess::Settings;
use croupier_ess::client::{Client, Error};
use croupier_ess::protocol::BlockId;

use super::*;

fn assert_serves(node: &Node, client_settings: &Settings, sizes: &[usize]) {
    let executor = node.host.executor_on("app", "1", &[0, 1]);
    let blocks = executor.write_map(0, sizes);
    let id = |reduce_id| BlockId::Shuffle {
        shuffle_id: 0,
        map_id: 0,
        reduce_id,
    };
    let ids: Vec<_> = (0..sizes.len() as i32).map(id).collect();
    wait(async {
        let client = Client::connect(node.address, "app", client_settings)
            .await
            .unwrap();
        client
            .register_executor("1", executor.info())
            .await
            .unwrap();
        assert!(client.fetch("1", &ids).collect().await.unwrap() == blocks);
        assert!(client.stream("1", &ids).collect().await.unwrap() == blocks);
    });
}

#[test]
fn every_mode_carries_blocks_from_nothing_to_megabytes() {
    for mode in AUTHENTICATED.into_iter().chain([TLS]) {
        let node = mode.start(&[]);
        let sizes = [0, 1, 1000, 32_752, 65_536, 300_000, (2 << 20) + 1];
        assert_serves(&node, &node.host.settings, &sizes);
        until(|| node.metric("numActiveConnections") == 0);
        assert_eq!(node.metric("securityRefusals"), 0, "{mode:?}");
    }
}

#[test]
fn tls_1_2_is_spoken_only_when_chosen() {
    let node = TLS.start(&[("spark.ssl.rpc.protocol", "TLSv1.2")]);
    assert_serves(&node, &node.host.settings, &[100_000]);
    let mut newer = TLS.dial(&node);
    newer.write(b"anything");
    assert_eq!(newer.receive(), Reply::Closed);
    assert_refused(&node, "tls", 1);
}

#[test]
fn either_side_falls_back_from_aes_to_sasl() {
    let (with_aes, without) = (GCM_2.start(&[]), SASL_ENCRYPTED.start(&[]));
    assert_serves(&with_aes, &without.host.settings, &[1000]);
    assert_serves(&without, &with_aes.host.settings, &[1000]);
    assert_eq!(
        with_aes.metric("securityRefusals") + without.metric("securityRefusals"),
        0
    );
}

#[test]
fn without_fallback_a_sasl_client_is_told_the_setting() {
    let node = CTR_1.start(&[("spark.network.crypto.saslFallback", "false")]);
    let refusal = SASL.log_in(&node, "app", SECRET).err().unwrap();
    assert_contains(refusal, "spark.network.crypto.saslFallback");
    assert_refused(&node, "settings", 1);
}

#[test]
fn a_service_that_always_encrypts_takes_only_clients_that_do() {
    let node = SASL_ENCRYPTED.start(&[("spark.network.sasl.serverAlwaysEncrypt", "true")]);
    assert_serves(&node, &node.host.settings, &[1000]);
    let plain = SASL.host(&[]);
    let refused = wait(Client::connect(
        node.address,
        "unencrypted",
        &plain.settings,
    ));
    assert!(matches!(refused, Err(Error::Security(_))));
    assert_refused(&node, "settings", 1);
    assert_contains(
        &logged("application unencrypted")[0],
        "enableSaslEncryption",
    );
}

#[test]
fn only_encrypting_modes_keep_a_block_off_the_wire() {
    use std::io::Read;
    for (mode, is_readable) in [
        (SASL, true),
        (SASL_ENCRYPTED, false),
        (CTR_1, false),
        (GCM_2, false),
        (TLS, false),
    ] {
        let node = mode.start(&[]);
        let executor = node.register("app", "1", &[0]);
        // Large enough for `sendfile`, which would go around the cipher.
        let block = &executor.write_map(0, &[500_000])[0];
        let mut peer = mode.log_in(&node, "app", SECRET).unwrap();
        peer.begin_fetch(executor.fetch(&[(0, 0)]));
        let mut wire = vec![0; block.len()];
        peer.socket.read_exact(&mut wire).unwrap();
        let shows = wire.windows(32).any(|window| window == &block[..32]);
        assert_eq!(shows, is_readable, "{mode:?}");
    }
}

#[test]
fn under_a_cipher_a_ready_block_still_overtakes_a_hung_one() {
    for mode in [SASL_ENCRYPTED, CTR_2, GCM_2, TLS] {
        let node = mode.start(&[]);
        let (slow, fast) = (
            node.register("app", "1", &[0]),
            node.register("app", "2", &[1]),
        );
        let (late, early) = (slow.write_map(0, &[600_000]), fast.write_map(0, &[600_000]));
        let mut peer = mode.log_in(&node, "app", SECRET).unwrap();
        let hung = node.host.faults.hang(Op::Read, &slow.map_file(0, "data"));
        let waiting = peer.begin_fetch(slow.fetch(&[(0, 0)]));
        hung.wait_until_caught(1);
        peer.assert_fetches(fast.fetch(&[(0, 0)]), &early);
        drop(hung);
        assert!(peer.finish_fetch(&waiting) == [Ok(late[0].clone())]);
    }
}

#[test]
fn under_a_cipher_a_block_larger_than_the_budget_is_served() {
    for mode in [GCM_2, TLS] {
        let node = mode.start(&[("croupier.memory.limit", "8m")]);
        let executor = node.register("app", "1", &[0]);
        let block = executor.write_map(0, &[24 << 20]).remove(0);
        let mut peer = mode.log_in(&node, "app", SECRET).unwrap();
        let stream = peer.begin_fetch(executor.fetch(&[(0, 0)]));
        for megabytes in 1..24 {
            assert!(peer.fill(megabytes << 20));
            assert!(node.metric("memoryUsedBytes") < 2 << 20);
        }
        assert!(peer.finish_fetch(&stream) == [Ok(block)]);
    }
}

#[test]
fn blocks_around_the_size_of_a_pipe_arrive_whole_under_each_fast_cipher() {
    const MIB: usize = 1 << 20;
    let sizes = [MIB, 30_000, 0, 7, 300_000, MIB - 5000, 1, MIB + 1, 4 * MIB];
    for mode in [CTR_2, GCM_2, TLS] {
        let node = mode.start(&[]);
        let mut peer = mode.log_in(&node, "app", SECRET).unwrap();
        let executor = node.register("app", "1", &[0]);
        let blocks = executor.write_map(0, &sizes);
        peer.assert_fetches(executor.fetch_partitions(0, sizes.len()), &blocks);
    }
}

#[test]
fn under_a_cipher_a_block_that_cannot_be_read_leaves_no_byte_among_its_neighbours() {
    let node = GCM_2.start(&[]);
    let mut peer = GCM_2.log_in(&node, "app", SECRET).unwrap();
    let executor = node.register("app", "1", &[0]);
    let blocks = Vec::from_iter((0..6).map(|map| executor.write_map(map, &[40_000]).remove(0)));
    for broken in [0, 2, 5] {
        let file = executor.map_file(broken as i64, "data");
        let _fault = (node.host.faults).fail(Op::Read, &file, ENOSPC);
        let stream = peer.begin_fetch(executor.fetch(&[0, 1, 2, 3, 4, 5].map(|map| (map, 0))));
        for (map, outcome) in peer.finish_fetch(&stream).into_iter().enumerate() {
            assert!(outcome.ok().as_ref() == Some(&blocks[map]).filter(|_| map != broken));
        }
    }
}
