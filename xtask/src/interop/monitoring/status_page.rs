//! The status page of each role, as a browser shows it.

use anyhow::{Result, ensure};
use croupier_bench::{Fixture, Reducers, Shuffle, Target};
use xtask::remote::Launch;

use super::browser::Browser;
use super::page::{self, await_no_problem, await_problem, open};
use crate::interop::case::Context;
use crate::interop::celeborn::cluster::small_files;

const HEAVY: &str = "application_1700000000000_0042";
const MARKUP: &str = "<img src=x onerror=alert(1)><b>&amp;";

pub fn serve(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let mut croupier = context.serve()?.start(sandbox)?;
    let browser = Browser::start(sandbox)?;
    open(&browser, croupier.http_address(), "serve")?;
    await_no_problem(&browser)?;
    browser.wait_for("#by-bytes", "No applications.")?;
    browser.wait_for("#failures", "None.")?;
    browser.wait_for("#disks tr", "localshuffle datahealthy")?;
    browser.wait_for("#memory", "of a budget of")?;

    // 16 MiB for one application. The other asks for a map that was never written.
    let shuffle = Shuffle::new(0, 8, 8, 256 << 10);
    let fixture = Fixture::new([sandbox.path().join("local/blockmgr")]);
    fixture.create()?;
    fixture.write(&shuffle)?;
    let target = |app_id: &str| Target {
        address: croupier.address().to_string(),
        app_id: app_id.to_owned(),
        settings: Default::default(),
    };
    let runtime = croupier_bench::runtime()?;
    for app_id in [MARKUP, HEAVY] {
        runtime.block_on(target(app_id).register(1, &fixture.info()))?;
    }
    // The figures beside a selection go on changing, and its row moves only afterwards.
    browser.wait_for("#by-bytes", HEAVY)?;
    page::keep_selected(&browser, "#by-bytes td", || {
        let reducers = Reducers::new(&shuffle, 8).once();
        reducers.start(&target(HEAVY))?.finish()?;
        browser.wait_for("#by-bytes tbody tr", &format!("{HEAVY}16 MiB"))
    })?;
    let client = runtime.block_on(target(MARKUP).connect())?;
    let missing = runtime.block_on(client.fetch("0", &[shuffle.block_id(99, 0)]).collect());
    ensure!(missing.is_err(), "a block that does not exist was served");

    // The page is not loaded again, so all this has to arrive by itself.
    browser.wait_for("#by-bytes tbody tr:first-child", &format!("{HEAVY}16 MiB"))?;
    browser.wait_for("#by-bytes tbody tr:last-child", MARKUP)?;
    browser.wait_for("#by-wait", HEAVY)?;
    browser.wait_for("#failures td", MARKUP)?;
    browser.wait_for("#failures td", "missing file")?;
    let height = "document.querySelector('#throughput path').getBBox().height";
    let has_risen = || Ok(browser.evaluate(height)?.as_f64() > Some(0.0));
    sandbox.wait_until("the line of bytes sent to rise", has_risen)?;
    browser.wait_for("#latency li", "Time to open a stream")?;
    ensure!(
        browser.evaluate("document.images.length")? == 0,
        "a name became markup"
    );
    browser.wait_for("#by-stored tbody tr", &format!("{HEAVY}116 MiB"))?;
    page::check_layout(&browser, "serve")?;
    browser.require_quiet_console()?;

    let outside = "performance.getEntriesByType('resource')\
        .filter(entry => new URL(entry.name).origin != location.origin).length";
    ensure!(
        browser.evaluate(outside)? == 0,
        "the page loads from elsewhere"
    );

    croupier.stop()?;
    browser.wait_for("#stale", "does not answer")?;
    let answered_at = page::answered_at(&browser)?;
    browser.wait_until(
        r"/, ([5-9]|\d\d) s ago|min ago/.test(document.querySelector('#answered').textContent)",
    )?;
    ensure!(
        page::answered_at(&browser)? == answered_at,
        "a failure counted as an answer"
    );
    croupier.start_again(sandbox)?;
    browser.wait_for("#stale[hidden] ~ main #failures", "None.")
}

pub fn remote(context: &Context) -> Result<()> {
    let sandbox = &context.sandbox;
    let master = Launch::master(&context.binary, sandbox).start(sandbox)?;
    let masters = [master.address("master")?];
    let browser = Browser::start(sandbox)?;
    open(&browser, master.address("http")?, "master")?;
    await_problem(&browser, "no available worker")?;

    let worker = Launch::worker(&context.binary, sandbox, "worker", &masters)?;
    let worker = worker.with_settings(&small_files()).start(sandbox)?;
    await_no_problem(&browser)?;
    browser.wait_for("#cluster", "1 of 1 available")?;
    browser.wait_for("#masters td", "leader")?;
    browser.wait_for(
        "#workers td",
        &format!(":{}:", worker.address("push")?.port()),
    )?;
    browser.wait_for("#workers td", "available")?;
    page::check_layout(&browser, "master")?;
    page::keep_selected(&browser, "#workers tbody", || Ok(()))?;

    open(&browser, worker.address("http")?, "worker")?;
    browser.wait_for("#disks tr", "shuffle datahealthy")?;
    browser.wait_for("#memory", "of a budget of")?;
    await_no_problem(&browser)?;
    page::check_layout(&browser, "worker")?;
    browser.require_quiet_console()
}
