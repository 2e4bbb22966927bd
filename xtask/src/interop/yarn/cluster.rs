//! A real ResourceManager and real NodeManagers, on free loopback ports.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use xtask::croupier::{Croupier, Serve, get_json};
use xtask::java::FAST_START;
use xtask::process::Process;
use xtask::settings::Settings;

use super::Releases;
use super::node::{NodeManager, bridge, free_address};
use super::site::Site;
use crate::interop::case::Context;
use crate::interop::spark::application::{Application, Spark};

const LOOPBACK: &str = "127.0.0.1";
const RESOURCE_MANAGER: &str = "org.apache.hadoop.yarn.server.resourcemanager.ResourceManager";
const ACTIVE: &str = "Transitioned to active state";

pub struct Cluster<'a> {
    context: &'a Context,
    releases: Releases,
    /// What every host's `yarn-site.xml` holds.
    shared: Settings,
    site: Site,
    /// Where the ResourceManager serves its clients.
    pub address: SocketAddr,
    web: SocketAddr,
    /// The same on every node.
    pub shuffle_port: u16,
    resource_manager: Process,
}

impl<'a> Cluster<'a> {
    pub fn start(context: &'a Context, releases: Releases) -> Result<Self> {
        Self::start_with(context, releases, &Settings::new(), &Settings::new())
    }

    /// `settings` are for every host, and `environment` for the ResourceManager.
    pub fn start_with(
        context: &'a Context,
        releases: Releases,
        settings: &Settings,
        environment: &Settings,
    ) -> Result<Self> {
        let (address, web) = (free_address(LOOPBACK)?, free_address(LOOPBACK)?);
        let shuffle_port = free_address(LOOPBACK)?.port();
        let mut shared = Settings::new()
            .with("spark.shuffle.service.port", shuffle_port)
            .with("yarn.resourcemanager.hostname", LOOPBACK)
            .with("yarn.resourcemanager.address", address)
            .with("yarn.resourcemanager.webapp.address", web)
            .with("yarn.resourcemanager.connect.retry-interval.ms", 200)
            .with(
                "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms",
                200,
            )
            .with("yarn.scheduler.capacity.root.queues", "default")
            .with("yarn.scheduler.capacity.root.default.capacity", 100)
            .with("yarn.scheduler.minimum-allocation-mb", 512)
            .and(settings);
        for service in ["scheduler", "resource-tracker", "admin"] {
            let key = format!("yarn.resourcemanager.{service}.address");
            shared = shared.with(&key, free_address(LOOPBACK)?);
        }
        let site = Site::create(&context.sandbox, "resourcemanager", &shared)?;
        let mut command = site.command(releases.hadoop, RESOURCE_MANAGER)?;
        command.envs(environment.iter());
        Ok(Self {
            resource_manager: context.sandbox.spawn("resourcemanager", &mut command)?,
            context,
            releases,
            shared,
            site,
            address,
            web,
            shuffle_port,
        })
    }

    /// Starts a NodeManager with the bridge, and its daemon.
    pub fn add_node(&self, host: &str, settings: &Settings) -> Result<Node<'a>> {
        let manager = self.add_node_manager(host, &bridge()?.and(settings))?;
        Ok(Node {
            croupier: self.serve(&manager)?.start(&self.context.sandbox)?,
            manager,
        })
    }

    /// Starts a NodeManager with room for one executor and one master.
    pub fn add_node_manager(&self, host: &str, settings: &Settings) -> Result<NodeManager<'a>> {
        let settings = self.shared.clone().and(settings);
        NodeManager::start(&self.context.sandbox, self.releases.hadoop, host, &settings)
    }

    /// The daemon that belongs beside `manager`.
    pub fn serve(&self, manager: &NodeManager) -> Result<Serve> {
        let mut serve = manager.site.serve(self.context)?;
        serve.address = SocketAddr::new(manager.host(), self.shuffle_port);
        Ok(serve)
    }

    /// Submits the application, once the ResourceManager is up.
    pub fn submit(&mut self, settings: &Settings) -> Result<Application> {
        let sandbox = &self.context.sandbox;
        let spark = Spark::install(sandbox, self.releases.spark)?;
        let exports = format!("HADOOP_CONF_DIR='{}'\n", self.site.path("conf").display());
        fs::write(
            sandbox.directory("spark/conf")?.join("spark-env.sh"),
            exports,
        )?;
        let jars = self.releases.spark.jars()?;
        let staging = sandbox.directory("staging")?;
        let settings = Settings::new()
            .with("spark.authenticate", true)
            .with("spark.yarn.jars", format!("local:{}/*", jars.display()))
            .with(
                "spark.yarn.stagingDir",
                format!("file://{}", staging.display()),
            )
            .with("spark.yarn.am.memory", "256m")
            .with("spark.yarn.am.memoryOverhead", "256m")
            .with("spark.yarn.am.extraJavaOptions", FAST_START.join(" "))
            .with("spark.yarn.appMasterEnv.SPARK_LOCAL_IP", LOOPBACK)
            .with("spark.yarn.scheduler.heartbeat.interval-ms", "200ms")
            .with("spark.yarn.report.interval", "200ms")
            .with("spark.executor.memoryOverhead", "512m")
            .with("spark.executor.extraJavaOptions", FAST_START.join(" "))
            .and(settings);
        self.await_active()?;
        spark.submit("yarn", self.shuffle_port, &settings)
    }

    pub fn await_active(&mut self) -> Result<()> {
        self.resource_manager.wait_for_line(ACTIVE).map(drop)
    }

    /// The command for one of Hadoop's own clients, once the ResourceManager is up.
    pub fn client(&mut self, main_class: &str) -> Result<Command> {
        self.await_active()?;
        self.site.command(self.releases.hadoop, main_class)
    }

    /// Waits until the ResourceManager holds the only node to be in `state`. Returns its report.
    pub fn await_node_state(&self, state: &str) -> Result<String> {
        let url = format!("http://{}/ws/v1/cluster/nodes", self.web);
        self.context.sandbox.wait_for(state, || {
            // Until it is up, there is no answer.
            let nodes = get_json(&url).unwrap_or_default();
            let node = &nodes["nodes"]["node"][0];
            Ok((node["state"] == state).then(|| node["healthReport"].to_string()))
        })
    }
}

pub struct Node<'a> {
    pub croupier: Croupier,
    pub manager: NodeManager<'a>,
}
