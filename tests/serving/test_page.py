"""The upload page in Chromium, against the in-process application."""

import hashlib
import json
import shutil
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
import trimesh
from playwright.sync_api import expect

from tests.data.test_jaws import simulate_arch, write_jaw
from tests.serving.clients import download_result, matches_expected
from tests.serving.in_process import serve_in_thread

pytestmark = pytest.mark.usefixtures("without_ray")
expect.set_options(timeout=60_000)
API_KEY = "0123456789abcdef"
TRANSLATE_URL = "**/translate?*"


@pytest.fixture(scope="module")
def url(without_ray, model_path):
    with serve_in_thread(model_path) as url:
        yield url


@pytest.fixture(scope="module")
def age_url(without_ray, age_model_path):
    with serve_in_thread(age_model_path) as url:
        yield url


@pytest.fixture(scope="module")
def jaw(tmp_path_factory):
    """The paths of a jaw and of its labels."""
    path = write_jaw(tmp_path_factory.mktemp("jaw") / "upper.obj", *simulate_arch())
    return path, path.with_suffix(".json")


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(viewport={"width": 1366, "height": 657}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert errors == []


def drop_paths(page, *paths):
    """Drop files or directories as the operating system does."""
    expect(page.locator("#form")).to_be_visible()
    session = page.context.new_cdp_session(page)
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    for event in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event, "x": 99, "y": 99, "data": data})


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def expect_result(page, scan_names):
    expect(page.locator("#chosen")).to_have_text(scan_names)
    expect(page.locator("#download[href]")).to_be_visible()


def expect_no_result(page, status_text):
    expect_status(page, status_text)
    assert page.locator("#viewer").is_hidden() and page.locator("#download").is_hidden()


def translate_directly(url, paths, **options):
    names = ["scan", "labels"]
    files = {name: (path.name, path.read_bytes()) for name, path in zip(names, paths, strict=False)}
    return httpx.post(f"{url}translate", params=options, files=files, trust_env=False, timeout=60)


def hold_translations(page):
    """Leave /translate requests pending until `page.unroute`."""
    page.route(TRANSLATE_URL, lambda route: None)


def test_download_matches_fields_that_still_have_focus(page, age_url, age_model_path, scans):
    page.goto(age_url)
    drop_paths(page, scans[0])
    expect_no_result(page, "how old")
    for age in ("20", "35"):
        page.get_by_label("Age when scanned").fill(age)
        assert matches_expected(download_result(page)[1], age_model_path, scans[0], "70", age)
    for target_age in ("40", "55"):
        page.get_by_role("slider").fill(target_age)
    name, content = download_result(page)
    assert name == f"{scans[0].stem}-55.ply"
    assert matches_expected(content, age_model_path, scans[0], "55", "35")
    expect(page.get_by_text("After: 55 years")).to_be_visible()


def test_edit_disables_download_and_discards_late_response(page, url, jaw):
    page.goto(url)
    drop_paths(page, *jaw)
    expect_result(page, "upper.obj, upper.json")
    hold_translations(page)
    for tooth in ("26", "17"):
        with page.expect_request(TRANSLATE_URL):
            page.get_by_label("Tooth", exact=True).fill(tooth)
            assert page.locator("#download").get_attribute("href") is None
            assert page.locator("#result").get_attribute("aria-busy") == "true"
    page.unroute(TRANSLATE_URL)  # Releases both requests.
    expected = translate_directly(url, jaw, to="old", tooth="17")
    assert download_result(page)[1] == expected.content
    expect(page.get_by_role("heading", name="Tooth 17")).to_be_visible()


def test_new_scan_clears_age_and_tooth(page, age_url, scans):
    page.goto(age_url)
    age_field = page.get_by_label("Age when scanned")
    tooth_field = page.get_by_label("Tooth", exact=True)
    page.get_by_role("button", name="Try a sample tooth").click()
    expect_result(page, "sample.ply")
    assert age_field.input_value() != ""
    tooth_field.fill("16")
    drop_paths(page, scans[0])
    expect_no_result(page, "how old")
    assert (age_field.input_value(), tooth_field.input_value()) == ("", "")


def test_new_scan_clears_source_among_three_domains(page, url, scans):
    model = page.request.get(f"{url}model").json() | {"domains": ["young", "middle", "old"]}
    page.route("**/model", lambda route: route.fulfill(json=model))
    page.goto(url)
    page.get_by_role("button", name="Try a sample tooth").click()
    expect(page.get_by_text("Before: young")).to_be_visible()
    drop_paths(page, scans[0])
    expect_no_result(page, "which domain")


def test_values_entered_before_first_scan_are_kept(page, age_url, age_model_path, scans):
    page.goto(age_url)
    page.get_by_label("Age when scanned").fill("30")
    drop_paths(page, scans[0])
    assert matches_expected(download_result(page)[1], age_model_path, scans[0], "70", "30")


def test_sample_follows_source_domain(page, url):
    page.goto(url)
    for source, perform_action in [
        ("young", page.get_by_role("button", name="Try a sample tooth").click),
        ("old", lambda: page.locator("#to-domain").select_option("young")),
    ]:
        with page.expect_request("**/sample.ply?*") as request:
            perform_action()
        assert parse_qsl(urlsplit(request.value.url).query) == [("from", source)]
        expect(page.get_by_text(f"Before: {source}")).to_be_visible()


def test_selected_tooth_is_shown_or_reported_missing(page, url, jaw, tmp_path):
    page.goto(url)
    drop_paths(page, *jaw)
    expect_status(page, "teeth 16 and 26")
    page.get_by_label("Tooth", exact=True).fill("26")
    expect(page.get_by_role("heading", name="Tooth 26")).to_be_visible()
    changes = translate_directly(url, jaw, to="old", format="json").json()["changes"]
    volume_text = page.locator("dd", has_text="mm³").first.inner_text().replace("\u2212", "-")
    assert float(volume_text.split()[0]) == pytest.approx(changes[1]["volume_change_mm3"], abs=0.06)

    partial_jaw = write_jaw(tmp_path / "partial.obj", *simulate_arch(missing=(16,)))
    drop_paths(page, partial_jaw, partial_jaw.with_suffix(".json"))
    expect_result(page, "partial.obj, partial.json")
    page.get_by_label("Tooth", exact=True).fill("16")
    expect_no_result(page, "tooth 16 is not among the jaw's labels")


def test_dropped_directory_lists_its_scans(page, url, model_path, jaw, scans, tmp_path):
    directory = tmp_path / "patient"
    directory.mkdir()
    page.goto(url)
    drop_paths(page, directory)
    expect_status(page, "The folder patient is empty")

    shutil.copytree(jaw[0].parent, directory / "jaw")
    shutil.copy(scans[0], directory / "tooth.ply")
    for name in ["._tooth.ply", *(f"photo{index}.jpg" for index in range(120))]:
        (directory / name).touch()
    drop_paths(page, directory)
    expect_result(page, "upper.obj, upper.json")
    options = page.locator("#scan-index option").all_inner_texts()
    assert options == ["patient/jaw/upper.obj", "patient/tooth.ply"]
    page.get_by_label("Tooth", exact=True).fill("26")
    page.locator("#scan-index").select_option("patient/tooth.ply")
    name, content = download_result(page)
    assert name == "tooth-old.ply" and matches_expected(content, model_path, scans[0])
    assert page.get_by_label("Tooth", exact=True).input_value() == ""


def test_labels_may_precede_or_follow_their_scan(page, url, jaw):
    mesh_path, labels_path = jaw
    page.goto(url)
    drop_paths(page, labels_path)
    expect_no_result(page, "Now add the scan")
    drop_paths(page, mesh_path)
    expect_result(page, "upper.obj, upper.json")
    for _ in range(2):  # A new scan never inherits labels, even under the same name.
        drop_paths(page, mesh_path)
        expect_no_result(page, "a jaw with labels")
        drop_paths(page, labels_path)
        expect_result(page, "upper.obj, upper.json")


def test_file_errors_name_their_cause(page, url, scans, tmp_path):
    mesh_path, material_path = tmp_path / "<b>tooth.obj", tmp_path / "tooth.mtl"
    trimesh.load_mesh(scans[0]).export(mesh_path)
    material_path.write_text("newmtl enamel")
    page.goto(url)
    drop_paths(page, material_path)
    expect_no_result(page, "tooth.mtl is not a scan")
    drop_paths(page, material_path, mesh_path)
    expect_result(page, "<b>tooth.obj")
    mesh_path.unlink()
    page.locator("#to-domain").select_option("young")
    expect_no_result(page, "was changed or moved")
    (truncated_path := tmp_path / "truncated.ply").write_bytes(scans[0].read_bytes()[:999])
    page.locator("#files").set_input_files(truncated_path)
    expect_no_result(page, "scan: ")


def test_api_key_in_curly_quotes_is_accepted(page, model_path):
    key_digest = hashlib.sha256(API_KEY.encode()).hexdigest()
    with serve_in_thread(model_path, api_key_sha256=key_digest) as url:
        page.goto(url)
        expect_status(page, "needs its API key")
        for text, status_text in [("wrong", "key is wrong"), ("01\u201923", "3 of the API key")]:
            page.get_by_label("API key").fill(text)
            page.keyboard.press("Enter")
            expect_status(page, status_text)
        page.get_by_label("API key").fill(f" \u201c{API_KEY}\u201d\u200b")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Try a sample tooth").click()
        expect_result(page, "sample.ply")


def test_busy_server_is_retried(page, url, scans):
    def reject_request(route):
        route.fulfill(status=429, headers={"Retry-After": "0.1"}, body="Plain text from a proxy")

    page.goto(url)
    page.route(TRANSLATE_URL, reject_request, times=9)
    drop_paths(page, scans[0])
    expect_no_result(page, "still busy")  # After five attempts.
    page.get_by_role("button", name="Retry").click()
    expect_result(page, scans[0].name)


def test_hung_request_supports_cancel_timeout_and_retry(page, url, scans):
    def shorten_timeout(route):
        model = route.fetch().json()
        route.fulfill(json=model | {"limits": model["limits"] | {"seconds": 0}})

    page.goto(url)
    hold_translations(page)
    with page.expect_request(TRANSLATE_URL):
        drop_paths(page, scans[0])
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Cancel").click()
    expect_no_result(page, "Cancelled")

    page.route("**/model", shorten_timeout, times=1)
    page.get_by_role("button", name="Retry").click()
    expect_no_result(page, "did not answer within 5 s")

    for handle_route, status_text in [
        (lambda route: route.abort(), "connection to the server failed"),
        (lambda route: route.fulfill(status=502, body="<html>"), "answered 502 Bad Gateway"),
    ]:
        page.route(TRANSLATE_URL, handle_route, times=1)
        page.get_by_role("button", name="Retry").click()
        expect_no_result(page, status_text)
    page.unroute(TRANSLATE_URL)
    page.get_by_role("button", name="Retry").click()
    expect_result(page, scans[0].name)


def test_form_follows_model_update(page, model_path, age_model_path, scans, tmp_path):
    directory = shutil.copytree(model_path, tmp_path / "model")

    def wait_for_model(condition):
        while not condition(page.request.get(f"{url}model").json()):
            page.wait_for_timeout(50)

    with serve_in_thread(directory, watch_s=0.1) as url:
        page.goto(url)
        (directory / "weights.safetensors").write_bytes(b"")
        wait_for_model(lambda model: model["update_error"])
        drop_paths(page, scans[0])
        expect_result(page, scans[0].name)
        expect(page.get_by_role("note").first).to_contain_text("Still serving model")

        shutil.copytree(age_model_path, directory, dirs_exist_ok=True)
        wait_for_model(lambda model: model["ages"])
        page.locator("#to-domain").select_option("young")
        expect_no_result(page, "how old")
        assert page.locator("#to-domain").is_hidden()


def test_viewer_and_legend_fit_without_scrolling(page, age_url, jaw):
    page.goto(age_url)
    page.get_by_label("Age when scanned").fill("20")
    drop_paths(page, *jaw)
    expect_result(page, "upper.obj, upper.json")
    assert page.evaluate("scrollY") == 0
    for selector in ("canvas", ".viewer-legend", "dl", "#download", "#notices"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_outcome_control_changes_result_and_download(page, url, scans, mismatched_rows):
    page.goto(url)
    drop_paths(page, scans[0])
    legends = set()
    for outcome, suffix in [("slow", "-slow-wear"), ("fast", "-fast-wear"), ("typical", "")]:
        page.get_by_role("radio", name=outcome).check()
        expected = translate_directly(url, scans[:1], to="old", outcome=outcome)
        assert download_result(page) == (f"{scans[0].stem}-old{suffix}.ply", expected.content)
        (change,) = json.loads(expected.headers["x-measured-change"])["changes"]
        facts = page.locator("dl").inner_text()
        assert f"{change['volume_low_mm3']:+.1f} to {change['volume_high_mm3']:+.1f} mm³" in facts
        assert f"Volume\n{change['volume_change_mm3']:+.1f} mm³" in facts
        legends.add(page.locator("[data-part=ticks] span").nth(1).inner_text())
    assert len(legends) == 1


def test_outcome_control_follows_the_model(page, url, scans):
    model = page.request.get(f"{url}model").json() | {"has_outcome_range": True, "by_age": False}
    page.route("**/model", lambda route: route.fulfill(json=model))
    page.goto(url)
    page.get_by_role("radiogroup", name="Change").get_by_role("radio", name="Large").check()
    model["has_outcome_range"] = False
    drop_paths(page, scans[0])
    assert download_result(page)[0] == f"{scans[0].stem}-old.ply"
    assert page.get_by_role("radiogroup").is_hidden()


def test_source_confirmation_applies_to_one_scan(page, url, scans, jaw, mismatched_rows):
    mismatched_rows.add(0)
    confirm_button = page.get_by_role("button", name="translate it anyway")
    page.goto(url)
    for scan in scans[:2]:
        drop_paths(page, scan)
        expect_no_result(page, "looks like “old” already")
        confirm_button.click()
        expect_result(page, scan.name)
        assert confirm_button.is_hidden()
    drop_paths(page, *jaw)
    expect(page.locator("#rejections")).to_contain_text("tooth 16 looks like")
    expect(page.get_by_role("heading", name="Tooth 26")).to_be_visible()
    confirm_button.click()
    expect_status(page, "teeth 16 and 26")
