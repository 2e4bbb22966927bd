//! A Hadoop RPC server's connection: header, SASL, context and calls of both engines.
#![no_main]

use croupier_fuzz::hadoop::{ENGINE_PREFIXES, frames, router};
use hadoop_rpc::{Acl, Authorization, Protection, Server, TokenOwner};

/// Delimited request headers.
const SASL: &[u8] = b"\x08\x08\x02\x10\x00\x18\x41\x22\x00";
const CONTEXT: &[u8] = b"\x08\x08\x02\x10\x00\x18\x05\x22\x00";
const CALLS: [&[u8]; 2] = [
    b"\x08\x08\x01\x10\x00\x18\x00\x22\x00",
    b"\x08\x08\x02\x10\x00\x18\x00\x22\x00",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[start, read_bytes], rest)) = input.split_first_chunk() else {
        return;
    };
    // The first byte says how far a well-behaved client gets before the fuzzer takes over.
    let (simple, sasl) = (&b"hrpc\x09\0\0"[..], &b"hrpc\x09\0\xdf"[..]);
    let context = [CONTEXT, b"\x03\x1a\x01w"].concat();
    let negotiate = [SASL, b"\x02\x10\x01"].concat();
    let engine = usize::from(start >> 7);
    let call = [CALLS[engine], ENGINE_PREFIXES[engine], rest].concat();
    let stream = match start % 7 {
        0 => rest.to_vec(),
        1 => [simple, &frames(&[&[CONTEXT, rest].concat()])].concat(),
        2 => [simple, &frames(&[&context]), rest].concat(),
        3 => [simple, &frames(&[&context, rest])].concat(),
        4 => [
            simple,
            &frames(&[&context, &[CALLS[engine], rest].concat()]),
        ]
        .concat(),
        5 => [simple, &frames(&[&context, &call])].concat(),
        _ => [
            sasl,
            &frames(&[&negotiate, &[SASL, rest].concat(), &context]),
        ]
        .concat(),
    };
    let owner_of = |_: &[u8]| Some(TokenOwner::new("user", b"password"));
    let server = Server::builder().tokens(&[Protection::Privacy], owner_of);
    let server = match start & 0x40 {
        0 => server,
        _ => server.authorization(Authorization::new().allow("w", Acl::parse("*"))),
    };
    let reads = stream.chunks(usize::from(read_bytes) + 1);
    hadoop_rpc::fuzzing::serve(server.allow_simple(), router(), reads);
});
