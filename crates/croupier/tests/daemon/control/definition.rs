//! The messages are generated from `control.proto`. The methods are not, so they are compared.

const METHODS: &str = include_str!("../../../src/control_protocol.rs");

#[test]
fn every_method_is_as_defined() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/proto");
    let definition = protox::compile(["control.proto"], [directory]).unwrap();
    let methods = &definition.file[0].service[0].method;
    let rust = String::from_iter(METHODS.split_whitespace());
    for method in methods {
        let (name, request, response) = (method.name(), method.input_type(), method.output_type());
        let expected = format!("as{name:?}(request:{request})->{response};");
        let expected = expected.replace(".croupier.control.", "");
        assert!(rust.contains(&expected), "missing: {expected}");
    }
    assert_eq!(rust.matches("(request:").count(), methods.len());
}
