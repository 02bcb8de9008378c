"""The review pages, in Chromium and over HTTP."""

import csv
import io
import re
from dataclasses import dataclass
from datetime import timedelta
from itertools import count

import httpx
import polars as pl
import pytest
from axe_playwright_python.sync_playwright import Axe
from cases import CHEMISTRY, COUNT, OTHER_CHEMISTRY, OTHER_COUNT, START, steady, table, tube
from desk import hl7
from live import Lis, eventually, send
from playwright.sync_api import expect

import labvigil
from labvigil.api import admin
from labvigil.formats.messages.writing import result_messages
from labvigil.service import accounts
from labvigil.service.running import Service
from labvigil.service.store import Database, now, schema
from labvigil.service.web import application
from labvigil.simulation.bias import with_bias
from labvigil.simulation.hospital import simulate_hospital

MARKUP = "<img src=x onerror=alert(1)><b>Bold"
_numbers = count()
expect.set_options(timeout=30_000)


@dataclass
class Site:
    url: str
    mllp_port: int
    lis: Lis
    database: object

    def link(self, role="reviewer"):
        return self.url + admin.add_user(f"user{next(_numbers)}", role, database=self.database)

    def enter(self, page, role="reviewer"):
        page.goto(self.link(role))
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Review queue")).to_be_visible()

    def client(self, role=None):
        """With the `token` that its forms need."""
        client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)
        client.token = ""
        if role:
            client.post("/welcome", data={"ticket": self.link(role).partition("=")[2]})
            client.token = re.search(r'name="token" value="(\w+)"', client.get("/").text)[1]
        return client

    def send(self, results, name=""):
        patient = results["patient_id"][0]
        send(self.mllp_port, *(m.replace(f"PID|1||{patient}||", f"PID|1||{patient}||{name}") for m in hl7(results)))

    def flag(self, name, **columns):
        """A new patient, alone on a ward, whose last specimen is another's. Its id is the patient's, and a W."""
        patient = f"P{next(_numbers)}X"
        columns = {"ward": f"ward {patient}"} | columns
        self.send(
            table(
                steady(COUNT, patient=patient, name=patient, **columns),
                tube(f"{patient}W", 3, OTHER_COUNT, patient, **columns),
            ),
            name,
        )
        eventually(lambda: self.lis.about(f"{patient}W"))
        return patient

    def case_of(self, patient):
        return re.search(r"/cases/\d+", self.client("reviewer").get("/", params={"find": patient}).text)[0]


@pytest.fixture(scope="module")
def site(model, tmp_path_factory):
    lis, database = Lis(), tmp_path_factory.mktemp("pages") / "labvigil.db"
    with labvigil.serve(model=model, database=database, settings={"lis": lis.settings}, port=0, mllp_port=0) as server:
        admin.live("all", database=database)
        yield Site(server.url, server.mllp_port, lis, database)
    lis.stop()


def assert_accessible(page):
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        violations = Axe().run(page).response["violations"]
        assert [(v["id"], v["nodes"][0]["html"]) for v in violations if v["impact"] in ("serious", "critical")] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_from_an_hl7_message_to_a_closed_case_in_two_clicks(site, page):
    site.enter(page)
    patient = site.flag("Okafor^Ada")
    line = page.get_by_role("row").filter(has_text="Okafor, Ada")  # it appears with no reload
    expect(line).to_contain_text(re.compile("Wrong blood in tube.*Redraw and confirm identity.*Held", re.S))
    assert_accessible(page)
    line.click()
    expect(page.get_by_role("row").filter(has_text="MCV")).to_contain_text(re.compile(r"▼ 78\s*\d+ to \d+\s*90"))
    assert_accessible(page)
    page.get_by_label("Transfusion").click()
    close = page.get_by_role("button", name="Close case")
    expect(close).to_be_in_viewport()
    close.click()
    expect(line).to_have_count(0)
    (said,) = eventually(lambda: site.lis.about(f"{patient}W")[1:])
    assert (said["request"], said["outcome"], said["revision"]) == ("none", "true_change", "2")


def test_a_swap_is_closed_by_keyboard_and_lists_both_patients_results(site, page):
    mine, theirs = COUNT | CHEMISTRY, OTHER_COUNT | OTHER_CHEMISTRY
    site.send(table(steady(mine, patient="M", name="M"), tube("MW", 3, theirs, "M")), "Moss^May")
    site.send(table(steady(theirs, patient="N", name="N"), tube("NW", 3.01, mine, "N")), "Nye^Ned")
    eventually(lambda: any("partner_specimen_id" in said for said in site.lis.about("NW")))
    site.enter(page)
    page.keyboard.press("/")
    page.keyboard.type("NW\n")
    page.wait_for_url("**find=NW")
    expect(page.get_by_role("row")).to_have_count(2)
    page.keyboard.type("j\n")
    page.wait_for_url("**/cases/*")
    expect(page.get_by_role("heading", name="The other half")).to_be_visible()
    page.keyboard.type("1pSister Bell\n")
    listed = page.locator("section").filter(has_text="Results to cancel or correct")
    expect(listed).to_contain_text(re.compile("Moss, May.*MW.*Creatinine 3.4.*Nye, Ned.*NW.*Creatinine 0.9", re.S))
    expect(page.get_by_text("Phoned: Sister Bell")).to_be_visible()
    page.get_by_role("button", name="Reopen").click()
    expect(listed).to_have_count(0)


def test_the_second_of_two_reviewers_is_told_and_overwrites_nothing(site, page):
    other, case = page.context.browser.new_page(), site.case_of(site.flag("Two^Reviewers"))
    for one, outcome in ((page, "Unresolved"), (other, "Contaminated")):
        site.enter(one)
        one.goto(site.url + case)
        one.get_by_label(outcome).click()
    other.get_by_label("Note", exact=True).fill("Drawn above a drip")
    page.get_by_role("button", name="Close case").click()
    expect(other.get_by_text("This case has changed")).to_be_visible()
    other.get_by_role("button", name="Close case").click()
    expect(other.get_by_role("alert").filter(has_text="Nothing was saved")).to_be_visible()
    expect(other.get_by_role("heading", name="Closed: unresolved")).to_be_visible()
    expect(other.get_by_label("Note")).to_have_value("Drawn above a drip")


def test_markup_in_a_name_a_ward_and_a_note_is_shown_as_text(site, page):
    site.flag(MARKUP, ward=MARKUP)
    site.enter(page)
    page.get_by_role("link", name=MARKUP).click()
    page.get_by_label("Note", exact=True).fill(f"</textarea>{MARKUP}")
    page.get_by_role("button", name="Await redraw").click()
    page.get_by_label("Ward").select_option(MARKUP)
    page.get_by_role("button", name="Show").click()
    expect(page.get_by_role("row").filter(has_text="Awaiting redraw")).to_contain_text(MARKUP)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.locator(".history")).to_contain_text(f"</textarea>{MARKUP}")
    expect(page.locator("img")).to_have_count(0)


def test_a_redraw_and_a_transfusion_show_on_the_case(site):
    patient, client = site.flag("Red^Raw"), site.client("reviewer")
    site.send(tube("REDRAW", 3.05, COUNT | {"mcv": 91.5}, patient))
    unit = f"MSH|^~\\&|BANK||||20260303||BTS^O31|1|P|2.5\rPID|1||{patient}\r"
    unit += f"BTX|1|D1|E0336^Red cells|||||1|||TX|F|{START + timedelta(hours=9):%Y%m%d%H%M}\r"
    send(site.mllp_port, unit)
    case = site.case_of(patient)
    eventually(
        lambda: all(
            words in client.get(case).text for words in ("The redraw is REDRAW", ">91.5<", "<title>Transfusion")
        )
    )


def test_critical_values_come_first(site):
    site.flag("Not^Critical")
    site.send(
        tube("HK", 0, CHEMISTRY | {"potassium": 7.5}, "HK", unit="mmol/L", haemolysis_index=400.0).filter(
            analyte="potassium"
        ),
        "High^K",
    )
    eventually(lambda: site.lis.about("HK"))
    assert re.findall('class="line"[^>]*>([^<]*)', site.client("reviewer").get("/").text)[0] == "High, K"


def test_a_drift_alarm_is_acknowledged_and_its_signal_restarts(site, page):
    results = simulate_hospital(1500, seed=7, wrong_blood=0, contamination=0).results.filter(analyser="chemistry 1")
    times = results.unique("specimen_id")["collected_at"].sort()
    biased = with_bias(results.drop("unit").with_columns(unit=None), "sodium", times[-130], end=times[-40], absolute=6)
    send(site.mllp_port, *result_messages(biased.filter(pl.col("collected_at") < times[-40])))
    eventually(lambda: any(said["analyte"] == "sodium" for said in site.lis.of_kind("alarm")))
    site.enter(page)
    page.get_by_role("link", name="Analysers").click()
    alarm = page.locator("section").filter(has=page.get_by_role("heading", name="Sodium on chemistry 1"))
    assert_accessible(page)
    with page.expect_download() as download:
        alarm.get_by_role("link", name="specimens (CSV)").click()
    reruns = {row["specimen_id"] for row in csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))}
    assert len(reruns & set(biased.filter("biased")["specimen_id"])) > len(reruns) / 2
    alarm.get_by_label("What was found").fill(f"Electrode replaced {MARKUP}")
    alarm.get_by_role("button", name="Acknowledge").click()
    expect(page.get_by_role("cell", name=f"Electrode replaced {MARKUP}")).to_be_visible()
    expect(alarm).to_have_count(0)

    send(site.mllp_port, *result_messages(biased.filter(pl.col("collected_at") >= times[-40])))
    latest = schema.streams.select().filter_by(analyser="chemistry 1", analyte="sodium", last_at=times[-1])
    with Database(site.database) as database, database.reading() as connection:
        assert abs(eventually(lambda: connection.execute(latest).first()).signal) < 1


def test_an_administrator_switches_off_sets_a_budget_and_reads_the_trail(site, page):
    patient = site.flag("Still^Held")
    send(site.mllp_port, "nonsense")
    site.enter(page, "administrator")
    page.goto(site.url + (case := site.case_of(patient)))
    page.get_by_role("link", name="Yield").click()
    expect(page.get_by_role("row").filter(has_text=f"ward {patient}")).to_be_visible()
    assert_accessible(page)
    page.get_by_role("link", name="Administration").click()
    expect(page.get_by_text("It is not an HL7 v2 message")).to_be_visible()
    page.get_by_role("spinbutton", name="Wrong blood").fill("2.5")
    page.get_by_role("button", name="Save budgets").click()
    expect(page.get_by_role("spinbutton", name="Wrong blood")).to_have_value("2.5")
    assert_accessible(page)
    page.get_by_role("button", name="Switch everything off").click()
    expect(page.get_by_role("cell", name=f"{patient}W")).to_be_visible()
    expect(page.get_by_text("Shadow: no new holds")).to_be_visible()
    assert_accessible(page)
    admin.live("all", database=site.database)
    trail = site.client("administrator").get("/admin/audit.csv").text
    assert all(
        entry in trail for entry in (f"viewed a case,case {case[7:]}", "wrong_blood 2.5", "switched checks,all off")
    )
    assert patient not in trail


def test_a_page_says_when_the_service_stops_answering(site, page):
    page.goto(site.url)
    assert_accessible(page)
    site.enter(page)
    page.context.set_offline(True)
    expect(page.get_by_text("Labvigil does not answer")).to_be_visible()


def test_no_route_gives_patient_data_without_a_login_or_administration_to_a_reviewer(site):
    patient = site.flag("Secret^Sam")
    number, stranger, reviewer = site.case_of(patient)[7:], site.client(), site.client("reviewer")
    with Database(site.database) as database:
        app = application(Service(database, None), secure=False)
    routes = [(method, route.path) for route in walk(app.routes) for method in getattr(route, "methods", ())]
    public = {"/login", "/welcome", "/health", "/metrics", "/api/openapi.json"}
    assert len(routes) > 30
    for method, path in routes:
        url = f"{path.replace('{number}', number)}?version=0&specimen_id={patient}W&find={patient}"
        answer = stranger.request(method, url)
        assert not re.search(f"Secret|{patient}", answer.text), path
        assert path in public or answer.status_code == 401 or answer.headers["location"].startswith("/login"), path
        if path.startswith(("/admin", "/api/")) and path not in public:
            assert reviewer.request(method, url, data={"token": reviewer.token}).status_code in (401, 403), path
        if method == "POST" and path not in public:
            assert reviewer.post(url, data={"token": "forged"}).status_code in (401, 403), path
    assert "Secret" in reviewer.get(f"/cases/{number}").text


def walk(routes):
    for route in routes:
        inner = getattr(route, "original_router", None)
        yield from walk(inner.routes) if inner else [route]


def test_passwords_are_chosen_hashed_throttled_and_logins_expire(site):
    ticket = admin.add_user("Ann Lee", database=site.database).partition("=")[2]
    client, password = site.client(), "a long enough password"

    def log_in(guess, **more):
        return client.post("/login", data={"name": "ann lee", "password": guess, "next": "//elsewhere.invalid"}, **more)

    assert log_in("").status_code == 401
    assert [client.post("/welcome", data={"ticket": ticket}).status_code for _ in range(2)] == [303, 401]
    token = re.search(r'name="token" value="(\w+)"', client.get("/").text)[1]
    chosen = [client.post("/password", data={"token": token, "password": p, "again": p}) for p in ("short", password)]
    assert [answer.status_code for answer in chosen] == [422, 303]
    assert log_in(password, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    entered = log_in(password)
    assert (entered.headers["location"], "HttpOnly" in entered.headers["set-cookie"]) == ("/", True)
    with Database(site.database) as database, database.writing() as connection:
        assert (
            connection.execute(schema.users.select().filter_by(name="ann lee")).one().password.startswith("$argon2id$")
        )
        connection.execute(
            schema.logins.update().filter_by(name="ann lee").values(at=now() - accounts.LONGEST_LOGIN, expires_at=now())
        )
    assert client.get("/").status_code == 303
    assert [log_in(guess).status_code for guess in ["wrong"] * 5 + [password]] == [401] * 5 + [429]


def test_words_typed_outside_a_field_decide_nothing(site, page):
    case = site.case_of(site.flag("Stray^Keys"))
    site.enter(page)
    for words in ("bed 5 ", "5 west"):
        page.goto(site.url + case)
        page.keyboard.type(words + "\n")
        expect(page.get_by_role("button", name="Close case")).to_be_visible()
        expect(page.locator("[name=outcome]:checked")).to_have_count(0)


def test_a_hold_that_the_lis_has_not_taken_is_not_shown_as_held(site):
    client, site.lis.refusing = site.client("reviewer"), lambda said: said["specimen_id"] == "LOST"
    site.send(tube("LOST", 0, {"sodium": 14}, "LOST"))
    eventually(lambda: "Hold not delivered" in client.get("/", params={"find": "lost"}).text)
    site.lis.refusing = lambda said: False
    eventually(lambda: ">Held<" in client.get("/", params={"find": "lost"}).text)
