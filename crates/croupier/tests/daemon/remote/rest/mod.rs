//! The REST API and the older routes.

mod group;
mod guards;
mod master;
mod process;
mod worker;

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use crate::support::{Node, PATIENCE, Service};

const JSON: (&str, &str) = ("content-type", "application/json");
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");

/// A daemon's HTTP port, and the token of its control key.
struct Api {
    base: String,
    bearer: String,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Api {
    fn of(node: &Node, service: &Service) -> Self {
        let token = String::from_utf8(node.order(&["http-token"]).stdout).unwrap();
        Self {
            base: format!("http://{}", service.address("http")),
            bearer: format!("Bearer {}", token.trim_end()),
        }
    }

    /// That of the master inside this worker.
    fn embedded(&self) -> Self {
        Self {
            base: format!("{}/master", self.base),
            bearer: self.bearer.clone(),
        }
    }

    /// With no other headers than these.
    fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.base));
        let request = (headers.iter()).fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let response = match method {
            "GET" => agent.run(request.body(()).unwrap()),
            _ => agent.run(request.body(body).unwrap()),
        };
        let (head, mut body) = response.unwrap().into_parts();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            text: body.with_config().read_to_string().unwrap(),
        }
    }

    #[track_caller]
    fn text(&self, path: &str) -> String {
        self.send("GET", path, &[], "").expect(200)
    }

    /// The lines of an older route, after its title.
    #[track_caller]
    fn lines(&self, path: &str) -> Vec<String> {
        let text = self.text(path);
        assert!(text.starts_with("====="), "{text}");
        text.lines().skip(1).map(str::to_owned).collect()
    }

    /// Of a path under `/api/v1/`.
    #[track_caller]
    fn get(&self, path: &str) -> Value {
        serde_json::from_str(&self.text(&format!("/api/v1/{path}"))).unwrap()
    }

    fn attempt(&self, method: &str, path: &str, body: Value) -> Reply {
        let headers = [JSON, ("authorization", &self.bearer)];
        self.send(
            method,
            &format!("/api/v1/{path}"),
            &headers,
            &body.to_string(),
        )
    }

    /// Makes a change, and returns its message.
    #[track_caller]
    fn post(&self, path: &str, body: Value) -> String {
        let reply = self.attempt("POST", path, body).expect(200);
        let reply: Value = serde_json::from_str(&reply).unwrap();
        assert_eq!(reply["success"], true, "{reply}");
        reply["message"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    fn refuses(&self, path: &str, body: Value, reason: &str) {
        self.attempt("POST", path, body).expect_failure(400, reason);
    }

    fn form(&self, path: &str, body: &str) -> Reply {
        self.send("POST", path, &[FORM, ("authorization", &self.bearer)], body)
    }

    /// The method and the path of everything in its OpenAPI document.
    fn routes(&self) -> Vec<(String, String)> {
        let document: Value = serde_json::from_str(&self.text("/openapi.json")).unwrap();
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            let methods = item.as_object().unwrap().keys();
            routes.extend(methods.map(|method| (method.to_uppercase(), path.clone())));
        }
        routes
    }
}

impl Reply {
    #[track_caller]
    fn expect(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        self.text
    }

    #[track_caller]
    fn expect_failure(self, status: u16, reason: &str) {
        let failure: Value = serde_json::from_str(&self.expect(status)).unwrap();
        assert!(
            failure["message"].as_str().unwrap().contains(reason),
            "{failure}"
        );
    }
}

/// A worker's fields in a request, from its fields in a reply.
fn id_of(worker: &Value) -> Value {
    let fields = ["host", "rpcPort", "pushPort", "fetchPort", "replicatePort"];
    Value::from_iter(fields.map(|field| (field, worker[field].clone())))
}

fn name_of(worker: &Value) -> String {
    let ports =
        ["rpcPort", "pushPort", "fetchPort", "replicatePort"].map(|port| worker[port].to_string());
    format!("{}:{}", worker["host"].as_str().unwrap(), ports.join(":"))
}

/// A worker that is in no cluster.
fn stranger() -> Value {
    json!({"host": "elsewhere", "rpcPort": 1, "pushPort": 2, "fetchPort": 3, "replicatePort": 4})
}

/// A master and one worker.
struct Pair {
    master: Service,
    worker: Service,
    at_master: Api,
    at_worker: Api,
    nodes: [Node; 2],
}

impl Pair {
    fn start() -> Self {
        let nodes = [Node::new(), Node::new()];
        let master = nodes[0].start_master(0);
        let worker = nodes[1].start_worker(master.address("master"));
        nodes[0].sees(&["available"]);
        Self {
            at_master: Api::of(&nodes[0], &master),
            at_worker: Api::of(&nodes[1], &worker),
            master,
            worker,
            nodes,
        }
    }

    fn worker_id(&self) -> Value {
        id_of(&self.at_worker.get("workers"))
    }
}
