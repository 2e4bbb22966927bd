//! An S3 server on loopback, with faults, for tests. It has S3's limits and checks no signature.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Mutex, MutexGuard};

/// The only bucket.
pub const BUCKET: &str = "bucket";
/// Of a page of a listing, and of a batch of deletions.
const MOST_KEYS: usize = 1000;

/// Stops listening when dropped.
pub struct MockS3 {
    address: SocketAddr,
    shared: Arc<Shared>,
}

type Interference = Arc<dyn Fn(&Seen) -> Option<Fault> + Send + Sync>;

#[derive(Default)]
struct Shared {
    objects: Mutex<BTreeMap<String, Vec<u8>>>,
    seen: Mutex<Vec<Seen>>,
    interference: Mutex<Option<Interference>>,
    is_stopped: Mutex<bool>,
}

/// A request, without its body.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Such as `PUT`.
    pub method: String,
    /// Its path and query.
    pub target: String,
    /// By their names in lower case.
    pub headers: BTreeMap<String, String>,
}

/// What happens instead of the right answer.
pub enum Fault {
    /// This status and body.
    Answer(u16, String),
    /// The request takes effect, and the connection is closed.
    Cut,
    /// Half of the body is sent, and the connection closed.
    Short,
    /// The same, but the length that is declared is that of the half.
    Shrunk,
    /// Nothing, until the client closes the connection. This is called then.
    Silent(Box<dyn FnOnce()>),
}

impl Fault {
    /// One of S3's errors.
    pub fn refusal(status: u16, code: &str) -> Self {
        Self::Answer(status, error(code))
    }
}

/// A status, further header lines, and a body.
type Answer = (u16, String, Vec<u8>);

impl MockS3 {
    /// With an empty bucket.
    pub fn start() -> io::Result<Self> {
        let (listener, shared) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Shared>::default());
        let (address, own) = (listener.local_addr()?, shared.clone());
        thread::spawn(move || {
            let streams = listener.incoming().flatten();
            for stream in streams.take_while(|_| !*own.is_stopped.lock()) {
                let shared = own.clone();
                thread::spawn(move || while let Ok(true) = shared.serve(&stream) {});
            }
        });
        Ok(Self { address, shared })
    }

    /// `http://` and its address.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Its endpoint and some keys, as AWS's variables.
    pub fn variables(&self) -> BTreeMap<String, String> {
        let all = [
            ("AWS_ENDPOINT_URL_S3", &*self.endpoint()),
            ("AWS_ACCESS_KEY_ID", "mock-id"),
            ("AWS_SECRET_ACCESS_KEY", "protects-nothing"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        BTreeMap::from(all.map(|(name, value)| (name.to_owned(), value.to_owned())))
    }

    /// By key.
    pub fn objects(&self) -> MutexGuard<'_, BTreeMap<String, Vec<u8>>> {
        self.shared.objects.lock()
    }

    /// The requests since the last call.
    pub fn take_seen(&self) -> Vec<Seen> {
        std::mem::take(&mut self.shared.seen.lock())
    }

    /// From now on, `choose` picks the fault of each request.
    pub fn interfere(&self, choose: impl Fn(&Seen) -> Option<Fault> + Send + Sync + 'static) {
        *self.shared.interference.lock() = Some(Arc::new(choose));
    }
}

impl Drop for MockS3 {
    fn drop(&mut self) {
        *self.shared.is_stopped.lock() = true;
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// One request. Returns whether the connection stays open.
    fn serve(&self, mut stream: &TcpStream) -> io::Result<bool> {
        let (seen, content) = read_request(stream)?;
        self.seen.lock().push(seen.clone());
        let interference = self.interference.lock().clone();
        let fault = interference.and_then(|choose| choose(&seen));
        let (status, headers, body) = match fault {
            Some(Fault::Answer(status, ref body)) => plain(status, body),
            Some(Fault::Silent(then)) => {
                let _ = stream.read(&mut [0]);
                then();
                return Ok(false);
            }
            _ => self.answer(&seen, content),
        };
        let (declared, sent) = match fault {
            Some(Fault::Cut) => return Ok(false),
            Some(Fault::Short) => (body.len(), body.len() / 2),
            Some(Fault::Shrunk) => (body.len() / 2, body.len() / 2),
            _ => (body.len(), body.len()),
        };
        let head = format!(
            "HTTP/1.1 {status} Mock\r\nETag: \"1\"\r\nContent-Length: {declared}\r\n\
             Last-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n{headers}\r\n"
        );
        stream.write_all(&[head.as_bytes(), &body[..sent]].concat())?;
        Ok(declared == sent)
    }

    fn answer(&self, seen: &Seen, content: Vec<u8>) -> Answer {
        let (path, query) = seen.target.split_once('?').unwrap_or((&seen.target, ""));
        // Google's client escapes even the slashes of a key.
        let path = path.replace("%2F", "/").replace("%2D", "-");
        let (bucket, key) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        let mut objects = self.objects.lock();
        match (&*seen.method, key) {
            _ if bucket != BUCKET => plain(404, &error("NoSuchBucket")),
            ("GET", "") => list(&objects, query),
            ("POST", "") => delete(&mut objects, &String::from_utf8_lossy(&content)),
            ("PUT", _) => {
                objects.insert(key.to_owned(), content);
                plain(200, "")
            }
            _ if !objects.contains_key(key) => plain(404, &error("NoSuchKey")),
            ("DELETE", _) => {
                objects.remove(key);
                plain(204, "")
            }
            _ => read(&objects[key], seen.headers.get("range")),
        }
    }
}

/// Clients wait for each answer, so nothing is read past the request.
fn read_request(stream: &TcpStream) -> io::Result<(Seen, Vec<u8>)> {
    let mut input = BufReader::new(stream);
    let lines = (&mut input).lines().map_while(Result::ok);
    let lines = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let mut words = lines
        .first()
        .ok_or(io::ErrorKind::UnexpectedEof)?
        .split(' ');
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let seen = Seen {
        method: words.next().unwrap_or_default().to_owned(),
        target: words.next().unwrap_or("/").to_owned(),
        headers: (headers.map(|(name, value)| (name.to_lowercase(), value.to_owned()))).collect(),
    };
    let len = seen.headers.get("content-length");
    let mut content = vec![0; len.and_then(|len| len.parse().ok()).unwrap_or(0)];
    input.read_exact(&mut content)?;
    Ok((seen, content))
}

fn plain(status: u16, body: &str) -> Answer {
    (status, String::new(), body.into())
}

fn error(code: &str) -> String {
    format!("<Error><Code>{code}</Code><Message>So says the mock.</Message></Error>")
}

fn read(object: &[u8], range: Option<&String>) -> Answer {
    let ends = range.and_then(|range| range.strip_prefix("bytes=")?.split_once('-'));
    let number = |text: &str| text.parse::<usize>().ok();
    match ends.and_then(|(first, last)| number(first).zip(number(last))) {
        None => (200, String::new(), object.to_vec()),
        Some((first, _)) if first >= object.len() => plain(416, &error("InvalidRange")),
        Some((first, last)) => {
            let (last, size) = (last.min(object.len() - 1), object.len());
            let header = format!("Content-Range: bytes {first}-{last}/{size}\r\n");
            (206, header, object[first..=last].to_vec())
        }
    }
}

fn list(objects: &BTreeMap<String, Vec<u8>>, query: &str) -> Answer {
    let parameters = BTreeMap::from_iter(url::form_urlencoded::parse(query.as_bytes()));
    let [prefix, token] = ["prefix", "continuation-token"]
        .map(|name| parameters.get(name).map_or("", |value| value.as_ref()));
    let names = objects.keys().filter_map(|key| key.strip_prefix(prefix));
    let names = BTreeSet::from_iter(names.map(|name| name.split_inclusive('/').next()));
    let names = names.into_iter().map(Option::unwrap_or_default);
    let mut names = names.skip_while(|name| *name < token);
    let mut text = "<ListBucketResult>".to_owned();
    let (folders, files): (Vec<_>, Vec<_>) =
        (names.by_ref().take(MOST_KEYS)).partition(|name| name.ends_with('/'));
    for name in files {
        let size = objects[&format!("{prefix}{name}")].len();
        text += &format!(
            "<Contents><Key>{prefix}{name}</Key><Size>{size}</Size>\
             <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
        );
    }
    for name in folders {
        text += &format!("<CommonPrefixes><Prefix>{prefix}{name}</Prefix></CommonPrefixes>");
    }
    if let Some(next) = names.next() {
        text += "<IsTruncated>true</IsTruncated>";
        text += &format!("<NextContinuationToken>{next}</NextContinuationToken>");
    }
    plain(200, &(text + "</ListBucketResult>"))
}

fn delete(objects: &mut BTreeMap<String, Vec<u8>>, request: &str) -> Answer {
    let keys = request.split("<Key>").skip(1);
    let keys = Vec::from_iter(keys.filter_map(|rest| Some(rest.split_once("</Key>")?.0)));
    if keys.len() > MOST_KEYS {
        return plain(400, &error("MalformedXML"));
    }
    let deleted = String::from_iter(keys.into_iter().map(|key| {
        objects.remove(key);
        format!("<Deleted><Key>{key}</Key></Deleted>")
    }));
    plain(200, &format!("<DeleteResult>{deleted}</DeleteResult>"))
}
