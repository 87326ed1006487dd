use std::process::Command;

use crate::support::{Funneld, output};

/// Requests generated from the API's description get answers that it describes, and never a server error.
#[test]
#[ignore = "run by scripts/test-deployment"]
fn the_api_keeps_to_its_description() {
    let demo = Funneld::command("demo").args(["--past", "1h"]).start();
    demo.process.wait_for("it was ready", || demo.probe("/readyz").status == 200);
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance";
    let mut schemathesis = Command::new("schemathesis");
    schemathesis.args([
        "run",
        &demo.url("/v1/openapi.json"),
        "--checks",
        checks,
        "--max-examples",
        "40",
        "--seed",
        "1",
    ]);
    output(schemathesis.args(["--suppress-health-check", "all"]).current_dir(demo.scratch.path("")));
}
