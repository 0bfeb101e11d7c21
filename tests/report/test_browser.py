"""The HTML reports in Chromium."""

import csv
import io
import re
import shutil
from xml.etree import ElementTree

import pytest
from edge_case_names import LOCI, POPULATIONS, TAXA
from playwright.sync_api import sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def page_loader():
    """Yield a function that opens a file, and returns the page with its errors and subresource requests."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )

        def open_page(path):
            page = browser.new_page(offline=True)
            errors = []

            def record_request(request):
                if not request.is_navigation_request():
                    errors.append(request.url)

            page.on("console", lambda message: errors.append(message.text))
            page.on("pageerror", lambda error: errors.append(str(error)))
            page.on("request", record_request)
            page.goto(path.as_uri())
            return page, errors

        yield open_page


def download_file(page, selector):
    with page.expect_download() as download_info:
        page.click(selector)
    return download_info.value.path().read_bytes()


def get_figure_texts(page, figure_name):
    return page.locator(f"#figure-{figure_name} text").all_text_contents()


def test_page_errors_and_subresource_requests_are_recorded(page_loader, tmp_path):
    (tmp_path / "bad.html").write_text('<img src="absent.png"><script>nothing()</script>')
    _, errors = page_loader(tmp_path / "bad.html")
    assert any("absent.png" in error for error in errors)
    assert any("nothing" in error for error in errors)


@pytest.mark.parametrize("fixture_name", ["tree", "demes", "comparison"])
def test_report_is_self_contained_and_shows_all_figures_and_tables(page_loader, request, fixture_name):
    result = request.getfixturevalue(fixture_name)
    page, errors = page_loader(result.folder / "report.html")
    assert page.locator("h1").inner_text() == result.folder.name
    assert page.locator(".status").inner_text().startswith("Converged")
    assert page.locator("figure svg").count() == len(result.figures) > 1
    assert page.locator("figure table").count() == len(result.tables)
    assert page.locator("script").count() == 1
    assert page.locator("img, b, i, u").count() == 0
    assert page.evaluate("window.ran") is None
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    clipped_text_query = """() => [...document.querySelectorAll("svg text")].filter(text => {
        const textBox = text.getBoundingClientRect();
        const svgBox = text.closest("svg").getBoundingClientRect();
        return textBox.left < svgBox.left - 2 || textBox.right > svgBox.right + 2
            || textBox.top < svgBox.top - 2 || textBox.bottom > svgBox.bottom + 2
    }).map(text => text.textContent)"""
    assert page.evaluate(clipped_text_query) == []
    assert errors == []


def test_taxon_names_are_preserved_in_the_figure_and_its_svg_download(page_loader, tree):
    page, errors = page_loader(tree.folder / "report.html")
    assert set(TAXA) <= set(get_figure_texts(page, "consensus"))
    svg_root = ElementTree.fromstring(download_file(page, "#figure-consensus [data-save=svg]"))
    assert set(TAXA) <= {text.text for text in svg_root.iter("{http://www.w3.org/2000/svg}text")}
    assert errors == []


def test_population_and_locus_names_are_preserved_and_escaped_in_csv(page_loader, demes):
    page, errors = page_loader(demes.folder / "report.html")
    assert set(POPULATIONS) <= set(get_figure_texts(page, "populations"))
    assert set(LOCI) <= set(get_figure_texts(page, "loci"))
    assert set(demes.parameters) <= set(get_figure_texts(page, "traces"))
    assert page.locator("#table-parameters td:first-child").all_inner_texts() == list(demes.parameters)
    assert all(name in page.locator(".main-results").inner_text() for name in POPULATIONS)
    _, *rows = csv.reader(io.StringIO(download_file(page, "#table-loci a[download]").decode("utf-8-sig")))
    assert {row[0] for row in rows} == {f"'{name}" for name in LOCI}
    assert float(rows[0][2]) == demes.summary["loci"][LOCI[0]][rows[0][1]]["median"]
    assert errors == []


def test_the_pdf_button_prints_one_figure_on_a_page_of_its_size(page_loader, tree):
    page, errors = page_loader(tree.folder / "report.html")
    page.evaluate("window.print = () => {}")
    page.click("#figure-consensus [data-save=pdf]")
    pdf = page.pdf(prefer_css_page_size=True)
    (box,) = re.findall(rb"/MediaBox \[0 0 ([\d.]+) ([\d.]+)\]", pdf)
    assert [float(length) for length in box] == pytest.approx(
        72 * tree.figure("consensus").get_size_inches(), abs=2
    )
    assert page.locator("#figure-consensus svg").is_visible()  # restored by the afterprint handler
    assert errors == []


def test_ranking_links_to_the_report_of_each_model(page_loader, comparison):
    page, _ = page_loader(comparison.folder / "report.html")
    page.click("#table-ranking >> text=K80")
    assert "The substitution model was K80." in page.locator("#paragraph").inner_text()
