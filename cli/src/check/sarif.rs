//! The faults as SARIF 2.1.0, which code hosts show beside the source.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::{env, io};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use s2alloc_symbols::Frame;
use serde_json::{Value, json};

use super::outputs::Ending;
use crate::faults::{Finding, Verdict, print};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn rule(finding: &Finding) -> String {
    finding.kind.replace(' ', "-")
}

/// A file under the working directory goes by its relative path, as code hosts want.
fn uri(file: &str) -> String {
    let mut path = PathBuf::new();
    for part in Path::new(file).components() {
        if part != Component::ParentDir || !path.pop() {
            path.push(part);
        }
    }
    let path = env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(&path);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

fn location(frame: &Frame) -> Value {
    let mut place = json!({ "artifactLocation": { "uri": uri(frame.file.as_ref().unwrap_or(&frame.module)) } });
    match frame.line {
        Some(line @ 1..) => place["region"] = json!({ "startLine": line }),
        _ => place["address"] = json!({ "relativeAddress": frame.offset }),
    }
    let functions = frame.function.iter().map(|name| json!({ "fullyQualifiedName": name, "kind": "function" }));
    json!({ "physicalLocation": place, "logicalLocations": Vec::from_iter(functions) })
}

fn result(finding: &Finding) -> Value {
    let stacks = finding.stacks.titled().filter(|(_, stack, _)| !stack.is_empty()).map(|(title, stack, _)| {
        let frames = stack.iter().map(|frame| json!({ "location": location(frame), "module": frame.module }));
        json!({ "message": { "text": format!("{title} at") }, "frames": Vec::from_iter(frames) })
    });
    // Brackets would make a link.
    let text = format!("{}; {}", finding.message, print::seen(finding)).replace('[', "\\[").replace(']', "\\]");
    json!({
        "ruleId": rule(finding),
        "level": if finding.is_crash() { "warning" } else { "error" },
        "message": { "text": text },
        "occurrenceCount": finding.count,
        "locations": Vec::from_iter(finding.place().map(location)),
        "stacks": Vec::from_iter(stacks),
        "properties": { "commands": finding.witnesses.commands, "threads": finding.witnesses.threads },
    })
}

pub fn write(out: &mut Vec<u8>, verdict: &Verdict, ending: &Ending, command: &str) -> io::Result<()> {
    let faults = verdict.faults();
    let rules: BTreeSet<_> = faults.iter().map(|finding| (rule(finding), &finding.kind)).collect();
    let rules = rules.iter().map(|(id, kind)| json!({ "id": id, "shortDescription": { "text": kind } }));
    let gaps = ending.coverage.gaps.iter().map(|gap| json!({ "level": "warning", "message": { "text": gap } }));
    let document = json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "s2alloc", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules) } },
            "invocations": [{
                "commandLine": command,
                "executionSuccessful": ending.trouble.is_none(),
                "toolExecutionNotifications": Vec::from_iter(gaps),
            }],
            "results": Vec::from_iter(faults.into_iter().map(result)),
        }],
    });
    serde_json::to_writer_pretty(&mut *out, &document)?;
    out.push(b'\n');
    Ok(())
}
