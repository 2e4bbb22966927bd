//! Hadoop's XML configuration files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use roxmltree::{Document, Node, ParsingOptions};

use super::{Configuration, ConfigurationError};

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

impl Configuration {
    pub(super) fn load_file(
        &mut self,
        path: &Path,
        depth: usize,
    ) -> Result<(), ConfigurationError> {
        if depth > MAX_INCLUDE_DEPTH {
            let problem = format!("includes nest over {MAX_INCLUDE_DEPTH} deep, or form a loop");
            return Err(malformed(path, problem));
        }
        self.load_bytes(&read(path)?, path, depth)
    }

    pub(super) fn load_bytes(
        &mut self,
        bytes: &[u8],
        path: &Path,
        depth: usize,
    ) -> Result<(), ConfigurationError> {
        let text = decode(bytes, path)?;
        let options = ParsingOptions {
            allow_dtd: true,
            ..Default::default()
        };
        let document =
            Document::parse_with_options(&text, options).map_err(|error| malformed(path, error))?;
        self.load_children(document.root(), path, depth)
    }

    fn load_children(
        &mut self,
        parent: Node,
        path: &Path,
        depth: usize,
    ) -> Result<(), ConfigurationError> {
        for element in parent.children().filter(Node::is_element) {
            match element.tag_name().name() {
                "property" => self.add(element),
                "include" => self.include(element, path, depth)?,
                _ => self.load_children(element, path, depth)?,
            }
        }
        Ok(())
    }

    fn add(&mut self, property: Node) {
        let Some(name) = field(property, "name").map(|name| name.trim().to_owned()) else {
            return;
        };
        if self.finals.contains(&name) {
            return;
        }
        if field(property, "final").as_deref() == Some("true") {
            self.finals.insert(name.clone());
        }
        if let Some(value) = field(property, "value") {
            self.values.insert(name, value);
        }
    }

    fn include(
        &mut self,
        element: Node,
        path: &Path,
        depth: usize,
    ) -> Result<(), ConfigurationError> {
        let href =
            (element.attribute("href")).ok_or_else(|| malformed(path, "an include has no href"))?;
        let found = local_path(href).and_then(|target| {
            let candidates = [self.directory.join(target), path.with_file_name(target)];
            candidates.into_iter().find(|file| may_exist(file))
        });
        match (found, children_named(element, "fallback").next()) {
            (Some(file), _) => self.load_file(&file, depth + 1),
            (None, Some(fallback)) if local_path(href).is_some() => {
                self.load_children(fallback, path, depth)
            }
            (None, _) => Err(malformed(
                path,
                format!("it includes {href}, which is not a file on this host"),
            )),
        }
    }
}

/// The path in `text`, which is a path or a `file:` URI. `None` for any other URI.
pub fn local_path(text: &str) -> Option<&str> {
    match text.strip_prefix("file:") {
        Some(rest) => match rest.strip_prefix("//") {
            Some(located) => located.find('/').map(|start| &located[start..]),
            None => Some(rest),
        },
        None => (!text.contains("://")).then_some(text),
    }
}

/// A file that cannot be looked at may turn authentication on, so reading it must fail.
pub fn may_exist(path: &Path) -> bool {
    path.try_exists().unwrap_or(true)
}

/// The text of the last such element that is not empty, or else of the attribute.
fn field(property: Node, name: &'static str) -> Option<String> {
    let text_of = |element: Node| -> String {
        let texts = element.children().filter(Node::is_text);
        texts.filter_map(|node| node.text()).collect()
    };
    let mut texts = children_named(property, name).rev().map(text_of);
    (texts.find(|text| !text.is_empty())).or_else(|| property.attribute(name).map(str::to_owned))
}

fn children_named<'a, 'input>(
    parent: Node<'a, 'input>,
    name: &'static str,
) -> impl DoubleEndedIterator<Item = Node<'a, 'input>> {
    parent
        .children()
        .filter(move |node| node.tag_name().name() == name)
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigurationError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| ConfigurationError::Unreadable {
            path: path.to_owned(),
            cause,
        })?;
    Ok(bytes)
}

fn decode(bytes: &[u8], path: &Path) -> Result<String, ConfigurationError> {
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(malformed(
            path,
            format!("it is over {MAX_FILE_BYTES} bytes long"),
        ));
    }
    // A byte order mark overrules the declaration.
    let (text, encoding, is_damaged) = declared_encoding(bytes).unwrap_or(UTF_8).decode(bytes);
    if is_damaged {
        return Err(malformed(
            path,
            format!("it is not valid {}", encoding.name()),
        ));
    }
    Ok(text.into_owned())
}

fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    let declaration = bytes
        .strip_prefix(b"<?xml ")?
        .split(|&byte| byte == b'>')
        .next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    Encoding::for_label(rest.split(['"', '\'']).nth(1)?.as_bytes())
}

fn malformed(path: &Path, problem: impl ToString) -> ConfigurationError {
    ConfigurationError::Malformed {
        path: path.to_owned(),
        problem: problem.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Loads the first of `files`.
    fn load(files: &[(&str, &[u8])]) -> Result<Vec<String>, String> {
        let directory = tempfile::tempdir().unwrap();
        fs::create_dir(directory.path().join("sub")).unwrap();
        for (name, content) in files {
            fs::write(directory.path().join(name), content).unwrap();
        }
        let mut properties = Configuration::read(directory.path(), &[]).unwrap();
        properties
            .load(files[0].0)
            .map_err(|error| error.to_string())?;
        let values = properties.values.iter();
        Ok(values
            .map(|(name, value)| format!("{name}={value}"))
            .collect())
    }

    /// The expected values are what Hadoop 3.5.0 reads from the same text.
    #[test]
    fn properties_mean_what_they_mean_to_hadoop() {
        let site = br#"<?xml version="1.0"?>
            <?xml-stylesheet type="text/xsl" href="configuration.xsl"?>
            <!DOCTYPE configuration [<!ENTITY data "/data">]>
            <configuration>
              <!-- <property><name>commented</name><value>1</value></property> -->
              <property><name> emptied </name><value>kept</value></property>
              <property><name>emptied</name><value></value></property>
              <property><name>loose</name><value>1</value><final> true </final></property>
              <property><name>loose</name><value>2</value></property>
              <property><name>barred</name><value/><final>true</final></property>
              <property><name>barred</name><value>2</value></property>
              <property name="short" value="1" final="true"/>
              <property name="short" value="2"/>
              <property><name>mixed</name><value>a<!-- x -->b<![CDATA[<&]]>&data;</value></property>
              <property><name>twice</name><value>a</value><value>b</value></property>
            </configuration>"#;
        let expected = [
            "emptied=kept",
            "loose=2",
            "mixed=ab<&/data",
            "short=1",
            "twice=b",
        ];
        assert_eq!(load(&[("site.xml", site)]).unwrap(), expected);
    }

    #[test]
    fn includes_are_found_in_the_directory_then_beside_their_file() {
        let site = br#"<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
              <xi:include href="sub/more.xml">
                <xi:fallback><property name="unused" value="1"/></xi:fallback>
              </xi:include>
              <xi:include href="absent.xml">
                <xi:fallback><property name="fallback" value="1"/></xi:fallback>
              </xi:include>
            </configuration>"#;
        let more = br#"<configuration><include href="both.xml"/><include href="near.xml"/>
            </configuration>"#;
        let found = load(&[
            ("site.xml", site),
            ("sub/more.xml", more),
            ("both.xml", br#"<property name="both" value="top"/>"#),
            ("sub/both.xml", br#"<property name="both" value="sub"/>"#),
            ("sub/near.xml", br#"<property name="near" value="sub"/>"#),
        ]);
        assert_eq!(found.unwrap(), ["both=top", "fallback=1", "near=sub"]);
    }

    #[test]
    fn the_encoding_makes_no_difference() {
        let body = "\r\n<property><name>a</name><value>/donn\u{e9}es</value></property>\r\n";
        let marked = format!("\u{feff}<?xml version='1.0'?>{body}");
        let wide: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let declared = format!("<?xml version='1.0' encoding = 'ISO-8859-1'?>{body}");
        let latin: Vec<_> = declared.chars().map(|letter| letter as u8).collect();
        for content in [body.as_bytes(), marked.as_bytes(), &wide, &latin] {
            assert_eq!(load(&[("site.xml", content)]).unwrap(), ["a=/donn\u{e9}es"]);
        }
    }

    #[test]
    fn a_bad_file_is_named_with_its_fault() {
        let huge = vec![b' '; MAX_FILE_BYTES as usize + 1];
        let faults: [(&[u8], &str); 6] = [
            (b"<configuration>\n<property></configuration>", "at 2:"),
            (b"<a>\xe9</a>", "not valid UTF-8"),
            (b"<include href='site.xml'/>", "form a loop"),
            (b"<include href='absent.xml'/>", "includes absent.xml"),
            (
                b"<include href='http://host.invalid/a'><fallback/></include>",
                "not a file",
            ),
            (&huge, "bytes long"),
        ];
        for (content, fault) in faults {
            let error = load(&[("site.xml", content)]).unwrap_err();
            assert!(
                error.contains("site.xml: ") && error.contains(fault),
                "{error}"
            );
        }
    }
}
