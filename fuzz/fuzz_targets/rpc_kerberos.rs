//! Kerberos's agreement on protection, and the rules, globs and ACLs that judge a peer's name.
#![no_main]

/// So that the fuzzer starts inside a rule, and can vary a name alone.
const STARTS: [&str; 4] = [
    "",
    "RULE:[2:$1@$0](",
    "RULE:[1:$1]s/",
    r"RULE:[2:$1/$2@$0](.*@\QR\E)s/(.)[^@]*@.*/$1/g/L RULE:[1:$1@$0](.*@S) DEFAULT",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    hadoop_rpc::fuzzing::agree_on_protection(input);
    if let Some((&start, rest)) = input.split_first() {
        let text = String::from_utf8_lossy(rest);
        let (name, setting) = text.split_once('\0').unwrap_or((&text, ""));
        let setting = [STARTS[usize::from(start) % STARTS.len()], setting].concat();
        hadoop_rpc::fuzzing::judge_name(&setting, name);
    }
});
