//! What holds for the status page of every role.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::browser::{Browser, DESKTOP_WIDTH};

const PHONE_WIDTH: u32 = 390;
/// Each is just wide enough for some table to be shown as one.
const OTHER_WIDTHS: [u32; 3] = [540, 1010, 1100];

/// The text of every cell that is cut off, out of sight or without its column's title.
const HIDDEN_CELLS: &str = "[...document.querySelectorAll('section:not([hidden]) td')]
    .filter(cell => cell.textContent)
    .filter(cell => {
        const box = cell.getBoundingClientRect();
        const room = cell.closest('section').getBoundingClientRect();
        const heading = cell.closest('table').querySelectorAll('th')[cell.cellIndex];
        const hasTitle = cell.cellIndex == 0 || heading.checkVisibility()
            || getComputedStyle(cell, '::before').content == JSON.stringify(heading.textContent);
        return !cell.checkVisibility() || !hasTitle || cell.scrollWidth > cell.clientWidth + 1
            || box.left < room.left || box.right > room.right || room.right > innerWidth;
    })
    .map(cell => cell.textContent)";

pub fn open(browser: &Browser, address: SocketAddr, role: &str) -> Result<()> {
    browser.open(&format!("http://{address}/"))?;
    browser.wait_for("h1", role)
}

/// Requires every column to be in sight at every width, and saves two screenshots.
pub fn check_layout(browser: &Browser, name: &str) -> Result<()> {
    for width in [PHONE_WIDTH]
        .into_iter()
        .chain(OTHER_WIDTHS)
        .chain([DESKTOP_WIDTH])
    {
        browser.set_width(width)?;
        if [PHONE_WIDTH, DESKTOP_WIDTH].contains(&width) {
            // The plots take their width when they are drawn.
            await_answers(browser, 1)?;
            browser.screenshot(&format!("{name}-{width}"))?;
        }
        let widths = browser.evaluate("[innerWidth, document.documentElement.scrollWidth]")?;
        let fits = widths[0] == width && widths[1].as_u64() <= Some(width.into());
        ensure!(fits, "{name} at {width} px has the widths {widths}");
        let hidden = browser.evaluate(HIDDEN_CELLS)?;
        ensure!(hidden == json!([]), "{name} at {width} px hides {hidden}");
    }
    Ok(())
}

/// Selects the text of an element, and requires the selection to outlast `meanwhile` and two
/// refreshes.
pub fn keep_selected(
    browser: &Browser,
    selector: &str,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let element = format!("document.querySelector({})", json!(selector));
    let select = format!("getSelection().selectAllChildren({element}), `${{getSelection()}}`");
    let selected = browser.evaluate(&select)?;
    ensure!(selected != "", "{selector} has no text");
    meanwhile()?;
    await_answers(browser, 2)?;
    let left = browser.evaluate("`${getSelection()}`")?;
    ensure!(left == selected, "the selection {selected} became {left}");
    browser
        .evaluate("getSelection().removeAllRanges()")
        .map(drop)
}

/// When the page says that it was last answered.
pub fn answered_at(browser: &Browser) -> Result<String> {
    browser.wait_for("#answered", "Last answered at ")?;
    let moment = browser.evaluate("document.querySelector('#answered time').dateTime")?;
    Ok(moment.as_str().context("no time")?.to_owned())
}

fn await_answers(browser: &Browser, count: usize) -> Result<()> {
    for _ in 0..count {
        let earlier = answered_at(browser)?;
        browser.wait_until(&format!(
            "document.querySelector('#answered time').dateTime > '{earlier}'"
        ))?;
    }
    Ok(())
}

/// Waits until the top of the page gives this state, and a reason.
pub fn await_problem(browser: &Browser, state: &str) -> Result<()> {
    browser.wait_until(&format!("{}?.lastChild.length > 10", problem(state)))?;
    let is_on_top = "document.querySelector('#problems').getBoundingClientRect().bottom \
        <= document.querySelector('main').getBoundingClientRect().top";
    ensure!(
        browser.evaluate(is_on_top)? == true,
        "{state} is not at the top"
    );
    let health = browser.evaluate("document.querySelector('#health').textContent")?;
    ensure!(health != "ok", "the page says ok beside {state}");
    Ok(())
}

pub fn await_no_problem(browser: &Browser) -> Result<()> {
    browser.wait_for("#health", "ok")?;
    browser.wait_until("!document.querySelector('#problems li')")
}

fn problem(state: &str) -> String {
    format!(
        "[...document.querySelectorAll('#problems li')]\
         .find(item => item.checkVisibility() && item.firstChild.textContent == {})",
        json!(state)
    )
}
