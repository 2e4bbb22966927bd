//! Headless Chromium, driven over WebDriver.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::geteuid;
use serde_json::{Value, json};
use xtask::process::Process;
use xtask::sandbox::Sandbox;

pub const DESKTOP_WIDTH: u32 = 1360;
const PATIENCE: Duration = Duration::from_secs(300);
const FLAGS: [&str; 11] = [
    "--headless",
    "--window-size=1360,1000",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    // The browser has no business beyond this machine.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// Ends with its driver, when dropped.
pub struct Browser<'a> {
    sandbox: &'a Sandbox,
    session: String,
    _driver: Process,
}

impl<'a> Browser<'a> {
    pub fn start(sandbox: &'a Sandbox) -> Result<Self> {
        let home = sandbox.directory("browser")?;
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("HOME", &home)
            .env("TMPDIR", &home);
        let mut driver = (sandbox.spawn("chromedriver", &mut command))
            .context("this case needs Chromium, and chromedriver on the PATH")?;
        let port = driver.wait_for_line("started successfully on port ")?;
        let sessions = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));

        let mut flags = FLAGS.to_vec();
        if geteuid().is_root() {
            // Without it, Chromium refuses to run as root.
            flags.push("--no-sandbox");
        }
        let wanted = json!({
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        });
        let created = call(
            &sessions,
            Some(json!({"capabilities": {"alwaysMatch": wanted}})),
        )?;
        let id = created["sessionId"].as_str().context("no session id")?;
        Ok(Self {
            sandbox,
            session: format!("{sessions}/{id}"),
            _driver: driver,
        })
    }

    pub fn open(&self, url: &str) -> Result<()> {
        self.post("url", json!({"url": url})).map(drop)
    }

    /// The value of a JavaScript expression in the page.
    pub fn evaluate(&self, expression: &str) -> Result<Value> {
        self.post(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    /// Waits until an element that `selector` matches is shown with `text` in it.
    pub fn wait_for(&self, selector: &str, text: &str) -> Result<()> {
        let (selector, text) = (json!(selector), json!(text));
        let is_shown = format!(
            "[...document.querySelectorAll({selector})]\
             .some(node => node.checkVisibility() && node.textContent.includes({text}))"
        );
        let what = format!("{text} in {selector}");
        self.sandbox
            .wait_until(&what, || Ok(self.evaluate(&is_shown)? == true))
    }

    /// Waits until a JavaScript expression is true.
    pub fn wait_until(&self, expression: &str) -> Result<()> {
        (self.sandbox).wait_until(expression, || Ok(self.evaluate(expression)? == true))
    }

    /// A window cannot be as narrow as a phone, so the screen is emulated.
    pub fn set_width(&self, width: u32) -> Result<()> {
        let screen =
            json!({"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.ask_devtools("Emulation.setDeviceMetricsOverride", screen)
            .map(drop)
    }

    /// Fails if the console has had an error or a warning, such as for a blocked request.
    pub fn require_quiet_console(&self) -> Result<()> {
        let entries = self.post("se/log", json!({"type": "browser"}))?;
        ensure!(entries == json!([]), "the console says {entries}");
        Ok(())
    }

    /// Saves the whole page as `NAME.png` in the sandbox, which `--keep` leaves to be looked at.
    pub fn screenshot(&self, name: &str) -> Result<()> {
        let area = "{x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1}";
        let wanted = json!({"captureBeyondViewport": true, "clip": self.evaluate(area)?});
        let taken = self.ask_devtools("Page.captureScreenshot", wanted)?;
        let image = BASE64_STANDARD.decode(taken["data"].as_str().context("no screenshot")?)?;
        Ok(fs::write(
            self.sandbox.path().join(format!("{name}.png")),
            image,
        )?)
    }

    fn ask_devtools(&self, command: &str, parameters: Value) -> Result<Value> {
        self.post(
            "goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        )
    }

    fn post(&self, command: &str, body: Value) -> Result<Value> {
        call(&format!("{}/{command}", self.session), Some(body))
    }
}

fn call(url: &str, body: Option<Value>) -> Result<Value> {
    let config = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false);
    let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
    let mut response = match body {
        Some(body) => agent.post(url).send(body.to_string())?,
        None => agent.get(url).call()?,
    };
    let mut reply: Value = serde_json::from_reader(response.body_mut().as_reader())?;
    ensure!(
        response.status().is_success(),
        "{url}: {}",
        reply["value"]["message"]
    );
    Ok(reply["value"].take())
}
