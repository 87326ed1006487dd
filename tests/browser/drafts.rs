//! The page never loses or changes what was typed.

use serde_json::{Value, json};

use crate::support::{Browser, ENTER, Funneld, Scratch};
use crate::{
    FUNNELS, NO_ERRORS, append, delete, event, funnel, launch, save, shop, start, wait_for_counts, wait_for_none,
    wait_until_true,
};

/// The editor, open on a funnel that the API made.
fn edit(definition: &Value) -> (Funneld, Browser, Scratch) {
    let (pod, scratch) = start(&shop(), &json!([]));
    save(&pod, definition);
    let browser = Browser::open(&pod.url("/#edit?id=shop"));
    browser.wait_for_text("h1", "Edit");
    (pod, browser, scratch)
}

fn stored(pod: &Funneld, id: &str) -> Value {
    pod.get(&format!("{FUNNELS}/{id}")).json["definition"].take()
}

fn save_draft(browser: &Browser) {
    browser.click("#save");
    browser.wait_for_text("#edit", "Edit");
}

#[test]
fn a_draft_outlives_a_conflict_a_deletion_and_a_slip_of_the_hand() {
    let (pod, browser, _scratch) = edit(&funnel("shop", ["visit", "buy"]));
    browser.fill("#name", &format!("Mine{ENTER}"));
    browser.click("#to-today");
    browser.answer_dialog("dismiss");
    wait_until_true(&browser, "location.hash === '#edit?id=shop' && document.getElementById('name').value === 'Mine'");
    assert_eq!(stored(&pod, "shop")["name"], "visit then buy", "Enter must not save");

    save(&pod, &funnel("shop", ["visit", "help"]));
    browser.click("#save");
    browser.wait_for_text("#outcome", "Someone else saved");
    delete(&pod, "shop");
    browser.click("#keep-mine");
    browser.wait_for_text("#outcome", "Someone deleted");
    pod.process.freeze();
    browser.click("#create-again");
    browser.wait_for_text("#save:disabled", "Saving…");
    pod.process.thaw();
    wait_for_counts(&browser, "#steps", &[560, 406]);

    browser.click("#edit");
    browser.fill("#name", "Mine again");
    save(&pod, &funnel("shop", ["visit", "help"]));
    browser.click("#save");
    browser.click("#keep-mine");
    browser.click("#edit");
    browser.fill("#name", "Abandoned");
    browser.click("#to-today");
    browser.answer_dialog("accept");
    browser.wait_for_text(".today h2", "Mine again");
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn an_exclusion_stays_between_its_steps_and_a_copy_sends_no_outcomes() {
    let mut definition = funnel("shop", ["visit", "buy"]);
    definition["steps"] = ["a", "b", "c", "d"].map(|name| json!({"event_type": name})).into();
    definition["exclusions"] = json!([{"event_type": "x", "from_step": 1, "to_step": 2}]);
    definition["outcomes"] = true.into();
    let (pod, browser, _scratch) = edit(&definition);
    let scope =
        || browser.eval("['from', 'to'].map((end) => document.getElementById(`exclusion-0-${end}_step`).value)");
    for (button, steps, expected) in [
        ("#step-3-up", "a b d c", ["2", "4"]),
        ("#step-0-down", "b a d c", ["1", "4"]),
        ("#step-1-remove", "b d c", ["1", "3"]),
    ] {
        browser.click(button);
        assert_eq!(scope(), json!(expected), "{steps}");
    }
    save_draft(&browser);
    let saved = stored(&pod, "shop");
    assert_eq!(saved["exclusions"], json!([{"event_type": "x", "from_step": 0, "to_step": 2}]));
    assert_eq!(saved["outcomes"], true);

    browser.click("#edit");
    browser.wait_for_text("label:has(#outcomes:checked)", "outcome event");
    browser.click("#copy");
    browser.wait_for_text("h1", "New funnel");
    save_draft(&browser);
    let copy = stored(&pod, "shop-copy");
    assert_eq!((&copy["exclusions"], &copy["outcomes"]), (&saved["exclusions"], &Value::Null));
}

#[test]
fn filters_are_saved_as_typed_or_marked_in_the_forms_words() {
    let (pod, browser, _scratch) = edit(&funnel("shop", ["visit", "buy"]));
    browser.click("#step-1-filter-add");
    browser.fill("#step-1-filter-0-field", "device");
    browser.click("#save");
    wait_until_true(&browser, "document.activeElement.matches('#step-1-filter-0-value:invalid')");

    browser.fill("#step-1-filter-0-value", "Phone");
    browser.wait_for_text(".hint", "Letter case and spaces count");
    browser.click("#step-1-filter-0-mend");
    wait_for_counts(&browser, "#preview", &[560, 182]);

    browser.click("#step-1-filter-0-op [value=gt]");
    browser.click("#save");
    browser.wait_for_text("#fault", "Step 2, filter 1: must be a number");
    wait_until_true(&browser, "document.activeElement.matches('#step-1-filter-0-value[aria-invalid]')");

    browser.click("#step-1-filter-0-op [value=in]");
    browser.click("#step-1-filter-0-value-add");
    browser.fill("#step-1-filter-0-value-1", "Portland, OR");
    browser.click("#step-0-filter-add");
    browser.fill("#step-0-filter-0-field", "price");
    browser.fill("#step-0-filter-0-value", "49.00");
    browser.click("#step-0-filter-0-mend");
    save_draft(&browser);
    let steps = stored(&pod, "shop")["steps"].take();
    assert_eq!(steps[0]["filters"], json!([{"field": "price", "op": "eq", "value": 49}]));
    assert_eq!(steps[1]["filters"], json!([{"field": "device", "op": "in", "value": ["phone", "Portland, OR"]}]));
    assert_eq!(browser.errors(), NO_ERRORS);
}

#[test]
fn a_funnel_that_nothing_can_count_can_still_be_edited() {
    let (launch, _scratch) = launch(&shop(), &json!([]));
    let pod = launch.args(["--no-history"]).start();
    save(&pod, &funnel("shop", ["visit", "buy"]));
    let browser = Browser::open(&pod.url("/#edit?id=shop"));
    browser.press("#live", " ");
    save_draft(&browser);
    browser.wait_for_text("[role=alert]", "no events are stored");
    browser.click("#edit");
    browser.press("#live", " ");
    save_draft(&browser);
    assert_eq!(stored(&pod, "shop")["live"], Value::Null);
}

#[test]
fn a_filter_typed_just_before_a_click_counts_and_selected_text_outlives_a_refresh() {
    let (pod, scratch) = start(&shop(), &funnel("shop", ["visit", "buy"]));
    let browser = Browser::open(&pod.url("/#funnel?id=shop"));
    browser.click("#where-add");
    browser.fill("#where-0-field", "device");
    // In one turn of the page, so that no pause can come between the typing and the click.
    browser.eval(
        "(box => { box.value = 'phone'; box.dispatchEvent(new Event('input')); \
         document.getElementById('range-7d').click(); })(document.getElementById('where-0-value'))",
    );
    wait_for_counts(&browser, "#steps", &[140, 98]);

    browser.eval("getSelection().selectAllChildren(document.querySelector('#steps .count'))");
    append(&scratch, &[event("ana", "visit", 14, 6, "phone")]);
    wait_until_true(&browser, "!!document.querySelector('.paused #steps')");
    assert_eq!(browser.eval("getSelection().toString()"), "140");
    browser.eval("getSelection().removeAllRanges()");
    wait_for_counts(&browser, "#steps", &[141, 98]);
    wait_for_none(&browser, ".paused");
}

#[test]
fn long_names_leave_the_numbers_in_view_and_a_tap_reads_a_chart() {
    let long = "a_very_long_name_".repeat(20);
    let events = [event(&long, "visit", 6, 0, &long), event(&long, &long, 6, 1, &long)];
    let (pod, _scratch) = start(&events, &funnel("long", ["visit", &long]));
    let browser = Browser::open(&pod.url("/#funnel?id=long&by=device&who=reached-1"));
    browser.wait_for_text("#people code", &long);
    let overflowing = "[document.documentElement, ...document.querySelectorAll('.scroll:has(table)')]
        .filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.closest('.card')?.id ?? 'page')";
    assert_eq!(browser.eval(overflowing), json!([]));

    browser.tap("#trend .plot");
    browser.wait_for_text("#trend .tip:not([hidden])", "6 Apr 2024");
}
