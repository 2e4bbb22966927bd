//! The counterparts of `jvm/interop/hadoop-rpc`: an echo protocol for each engine, and its server.

use std::time::Duration;

use hadoop_rpc::bytes::Bytes;
use hadoop_rpc::writable::{Text, Writable, read_vlong, write_vlong};
use hadoop_rpc::{Authentication, Context, RemoteException, Router, Server, WireError};

pub const WRITABLE: &str = "croupier.interop.WritableEcho";
pub const PROTOBUF: &str = "croupier.interop.ProtobufEcho";
pub const PROTOBUF_INTERFACE: &str = "croupier.interop.Protocols$ProtobufEcho";
pub const VERSION: u64 = 7;

/// To prost, a `String` is this well-known message.
type StringValue = String;
type Outcome<T> = Result<T, RemoteException>;

hadoop_rpc::protocol! {
    name: WRITABLE, version: VERSION, engine: Writable, proxy: WritableProxy,
    pub trait WritableEcho {
        fn echo as "echo"(text: Text) -> Text;
        fn act as "act"(action: Text) -> Text;
        fn shift as "shift"(points: Vec<Option<Point>>, offsets: Vec<i32>) -> Vec<Option<Point>>;
    }
}

hadoop_rpc::protocol! {
    name: PROTOBUF, version: VERSION, engine: Protobuf,
    java_interface: PROTOBUF_INTERFACE, java_messages: "org.apache.hadoop.thirdparty.protobuf.",
    proxy: ProtobufProxy,
    pub trait ProtobufEcho {
        fn echo as "echo"(text: StringValue) -> StringValue;
        fn act as "act"(action: StringValue) -> StringValue;
    }
}

pub struct Point {
    pub label: Text,
    pub position: i64,
}

impl Writable for Point {
    const CLASS: &str = "croupier.interop.Point";

    fn write(&self, output: &mut Vec<u8>) -> Result<(), WireError> {
        self.label.write(output)?;
        write_vlong(self.position, output);
        Ok(())
    }

    fn read(input: &mut Bytes) -> Result<Self, WireError> {
        Ok(Self {
            label: Text::read(input)?,
            position: read_vlong(input)?,
        })
    }
}

struct Echo;

impl ProtobufEcho for Echo {
    async fn echo(&self, _: &Context, text: String) -> Outcome<String> {
        Ok(text)
    }

    async fn act(&self, call: &Context, action: String) -> Outcome<String> {
        match action.as_str() {
            "fail" => Err(RemoteException::new(
                "java.io.FileNotFoundException",
                "no such thing",
            ))?,
            "pause" => tokio::time::sleep(Duration::from_millis(300)).await,
            "hang" => std::future::pending().await,
            _ => {}
        }
        let (caller, user) = (&call.caller, &call.caller.user);
        Ok(match (&caller.real_user, &caller.principal) {
            (Some(real_user), _) => format!("{user} by {real_user}"),
            _ if action == "identity" => user.clone(),
            (_, Some(principal)) => format!("{principal} KERBEROS"),
            _ if caller.authentication == Authentication::Simple => format!("{user} SIMPLE"),
            _ => format!("{user} TOKEN"),
        })
    }
}

impl WritableEcho for Echo {
    async fn echo(&self, _: &Context, text: Text) -> Outcome<Text> {
        Ok(text)
    }

    async fn act(&self, call: &Context, action: Text) -> Outcome<Text> {
        ProtobufEcho::act(self, call, action.0).await.map(Text)
    }

    async fn shift(
        &self,
        _: &Context,
        mut points: Vec<Option<Point>>,
        offsets: Vec<i32>,
    ) -> Outcome<Vec<Option<Point>>> {
        for (point, offset) in points.iter_mut().zip(offsets) {
            if let Some(point) = point {
                point.position += i64::from(offset);
            }
        }
        Ok(points)
    }
}

pub fn router() -> Router {
    Router::new()
        .with(WritableEcho::into_service(Echo))
        .with(ProtobufEcho::into_service(Echo))
}

/// Serves until killed, on one thread as the control plane does, with as many handlers as Java has.
#[tokio::main(flavor = "current_thread")]
pub async fn serve() -> anyhow::Result<()> {
    let server = Server::builder()
        .handlers(4)
        .bind("127.0.0.1:0", router())
        .await?;
    println!("listening on {}", server.local_addr());
    std::future::pending().await
}
