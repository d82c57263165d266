"""A verdict in the forms that CI systems read."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from robeval.gating.verdict import Verdict
from robeval.runs import views
from robeval.runs.files import write_atomically
from robeval.spec.text import printable

_MARKUP = re.compile(r"[\\`*\[\]<>|~&$!#\n]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")


def write_junit(verdict: Verdict, path: Path) -> None:
    failures, skipped = sum(not row.passed for row in verdict.rows), len(verdict.unchecked)
    root, suite = _suite(tests=len(verdict.rows) + skipped, failures=failures, skipped=skipped)
    for threshold in verdict.unchecked:
        ElementTree.SubElement(_case(suite, str(threshold)), "skipped", message="there is no baseline yet")
    for row in verdict.rows:
        case = _case(suite, row.name)
        message = printable(f"measured {row.measured}; required {row.required}")
        if row.passed:
            ElementTree.SubElement(case, "system-out").text = message
        else:
            # GitLab shows a failure's text, and others its message.
            details = f"\nClasses that fell: {'; '.join(row.classes)}\nTo see examples: {verdict.examples_command}"
            details += "".join(f"\n{note}" for note in verdict.notes)
            ElementTree.SubElement(case, "failure", message=message).text = message + printable(details)
    _write(root, path)


def write_junit_error(message: str, path: Path) -> None:
    """For a gate that gave no verdict. It replaces an earlier report, but no other file."""
    if path.exists() and b"<testsuite" not in path.read_bytes()[:1000]:
        return
    root, suite = _suite(tests=1, errors=1)
    ElementTree.SubElement(_case(suite, "verdict"), "error", message=printable(message)).text = printable(message)
    _write(root, path)


def _suite(tests: int, failures: int = 0, errors: int = 0, skipped: int = 0) -> tuple[Element, Element]:
    counts = {"tests": str(tests), "failures": str(failures), "errors": str(errors)}
    root = Element("testsuites", counts)
    return root, ElementTree.SubElement(root, "testsuite", counts, name="robeval", skipped=str(skipped))


def _case(suite: Element, name: str) -> Element:
    return ElementTree.SubElement(suite, "testcase", classname="robeval.gate", name=printable(name))


def _write(root: Element, path: Path) -> None:
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True))


def append_github_summary(verdict: Verdict) -> None:
    view = views.gate([row._asdict() for row in verdict.rows], verdict.confident)
    lines = [f"### robeval: {_escaped(verdict.run.info.model.name)}", "", f"**{verdict.last_line}**", ""]
    lines += ["| " + " | ".join(map(_escaped, cells)) + " |" for cells in (view.header, *view.rows)]
    lines.insert(5, "|" + "---|" * len(view.header))
    lines.append("")
    fallen = [row for row in verdict.rows if row.classes]
    lines += [f"- {_escaped(row.name)} fell on: {_escaped('; '.join(row.classes))}" for row in fallen]
    lines += [f"- Warning: {_escaped(check.cause)}" for check in verdict.run.checks]
    _append_to_summary(lines + [f"- {_escaped(note)}" for note in verdict.notes])


def append_github_error(message: str) -> None:
    _append_to_summary(["### robeval", "", f"**No verdict.** {_escaped(message)}"])


def _append_to_summary(lines: list[str]) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write("\n".join(lines) + "\n\n")


def _escaped(text: str) -> str:
    """As character references, which no Markdown dialect reads as markup."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", printable(text))
