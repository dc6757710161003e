//! The faults as JUnit's XML: a case that has failed for each, and one for the run itself.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::outputs::Ending;
use crate::faults::{Finding, Verdict, print};
use crate::text::{listed, printable};

/// What a case holds: the element's name, its type, its message and its text.
type Outcome = (&'static str, String, String, Vec<String>);

fn case(finding: &Finding) -> (String, Outcome) {
    let name = finding.place().map_or(finding.kind.clone(), |frame| format!("{} in {frame}", finding.kind));
    let lines = print::fault(finding, &format!("{}: {}", print::seen(finding), listed(&finding.witnesses.commands)));
    // A test may mean to crash.
    let element = if finding.is_crash() { "system-err" } else { "failure" };
    (name, (element, finding.kind.clone(), finding.message.clone(), lines))
}

fn run(ending: &Ending) -> Outcome {
    let ended = ending.signal.map(|signal| format!("the program ended with signal {signal}"));
    let failed =
        ending.status.filter(|&status| status != 0).map(|status| format!("the program ended with status {status}"));
    let trouble = ending.trouble.clone().or(ended).or(failed);
    let element = if trouble.is_some() { "error" } else { "system-out" };
    (element, "run".into(), trouble.unwrap_or_default(), ending.coverage.clauses())
}

pub fn write(out: &mut Vec<u8>, verdict: &Verdict, ending: &Ending, command: &str) -> io::Result<()> {
    let cases: Vec<_> =
        [(command.into(), run(ending))].into_iter().chain(verdict.faults().into_iter().map(case)).collect();
    let count = |element: &str| cases.iter().filter(|(_, outcome)| outcome.0 == element).count().to_string();
    let (name, tests, failures, errors) =
        (printable(command), cases.len().to_string(), count("failure"), count("error"));
    let totals = [("tests", &*tests), ("failures", &failures), ("errors", &errors)];

    let write_case = |xml: &mut Writer<&mut Vec<u8>>, (name, (element, kind, message, lines)): &(String, Outcome)| {
        let case =
            xml.create_element("testcase").with_attributes([("classname", "s2alloc"), ("name", &printable(name))]);
        let case = case.write_inner_content(|xml| {
            let mut outcome = xml.create_element(*element);
            if !element.starts_with("system") {
                outcome = outcome.with_attributes([("type", kind.as_str()), ("message", &printable(message))]);
            }
            outcome.write_text_content(BytesText::new(&print::text(lines))).map(drop)
        });
        case.map(drop)
    };
    let mut xml = Writer::new_with_indent(&mut *out, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attribute(("name", name.as_str())).with_attributes(totals);
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| write_case(xml, case))).map(drop)
    })?;
    out.push(b'\n');
    Ok(())
}
