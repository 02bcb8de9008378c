"""MLLP, HTTP and the line to the LIS, over real sockets."""

import json
import re
import socket
import sqlite3
import ssl
import subprocess
from contextlib import ExitStack, closing, contextmanager
from unittest.mock import Mock

import hl7 as python_hl7
import httpx
import pytest
import trustme
from cases import COUNT, OTHER_COUNT, steady, table, tube
from desk import hl7
from live import Lis, Postgres, eventually, free_port, send
from opentelemetry import trace
from polars.testing import assert_frame_equal
from prometheus_client.parser import text_string_to_metric_families

import labvigil
from labvigil.api import admin
from labvigil.formats.messages.live import MOST_BYTES
from labvigil.formats.messages.mllp import Frames, framed
from labvigil.results.settings import load_settings
from labvigil.service.courier import Courier
from labvigil.service.lis import line_to
from labvigil.service.listener import MOST_CONNECTIONS
from labvigil.service.store import schema

ANY_PORT = {"port": 0, "mllp_port": 0}


@pytest.fixture(scope="module")
def running(model, tmp_path_factory):
    lis, database = Lis(), tmp_path_factory.mktemp("service") / "labvigil.db"
    settings = {"lis": lis.settings | {"heartbeat_seconds": 0.2, "application": "LAB^1"}}
    with labvigil.serve(model=model, database=database, settings=settings, **ANY_PORT) as server:
        headers = {"Authorization": f"Bearer {admin.add_token('lis', database=database)}"}
        admin.live("all", database=database)
        with httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=30) as client:
            yield server, client, lis, database
    lis.stop()


def story(patient):
    """Three steady days and then another patient's blood, which is specimen `{patient}W`."""
    return table(steady(COUNT, patient=patient, name=patient), tube(f"{patient}W", 3, OTHER_COUNT, patient))


def answers(connection, count):
    frames, found = Frames(2**20), []
    while len(found) < count and (data := connection.recv(2**16)):
        found += [python_hl7.parse(frame.body.decode()) for frame in frames.after(data)]
    return found


def test_a_result_over_mllp_comes_back_as_a_hold_in_hl7(running):
    server, _, lis, _ = running
    assert send(server.mllp_port, *hl7(story("A"))) == [("AA", "")] * 4
    (said,) = eventually(lambda: lis.about("AW"))
    message = said["message"]
    assert (said["status"], said["request"], said["cause"], said["revision"]) == ("flagged", "hold", "wrong_blood", "1")
    assert (message["MSH.5"], message["MSH.10"], message["PID.3"]) == ("LAB^1", f"{said['id']}.1", "A")
    held = [str(result[5]) for result in message.segments("OBX") if "HOLD_TESTS" in str(result[3])]
    assert (held, lis.about("A2")[0]["status"]) == (sorted(COUNT), "passed")
    assert eventually(lambda: lis.of_kind("heartbeat")[1:])[0]["checking"] == "Y"


def test_a_telemetry_agent_in_the_process_is_told_of_no_request(running, monkeypatch):
    agent = Mock(wraps=trace.NoOpTracerProvider())
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: agent)
    assert running[1].get("/api/verdicts", params={"specimen_id": "S1"}).status_code == 200
    assert agent.mock_calls == []


def test_frames_may_be_split_joined_padded_and_long(running):
    first, second, third, fourth = hl7(story("B"))
    fourth += f"OBX|99|ED|PDF||^^^Base64^{'x' * 200_000}||||||P\r"
    stream = framed(first) + b"\n\0" + framed(second) + framed(third)[:-1] + framed(fourth) + b"\r\n"
    with socket.create_connection(("127.0.0.1", running[0].mllp_port)) as connection:
        for start, end in zip((0, 1, 50, 2500), (1, 50, 2500, None), strict=True):
            connection.sendall(stream[start:end])
        assert [(one["MSA.1"], one["MSA.2"]) for one in answers(connection, 4)] == [("AA", f"B{n}") for n in "012W"]
    assert eventually(lambda: running[2].about("BW"))[-1]["status"] == "flagged"


def test_an_unreadable_or_oversized_message_is_refused_and_the_next_is_taken(running):
    (good,) = hl7(tube("C", 0, COUNT, "C"))
    commit = good.replace("|2.5.1|||", "|2.5.1|||AL")
    with socket.create_connection(("127.0.0.1", running[0].mllp_port)) as connection:
        for message in ("nonsense", good + "x" * MOST_BYTES, good.replace("PID|1||C", "PID|1||"), good, commit):
            connection.sendall(framed(message))
        found = answers(connection, 5)
    assert [one["MSA.1"] for one in found] == ["AE", "AE", "AE", "AA", "CA"]
    assert (found[1]["MSA.2"], "over 16 MiB" in found[1]["ERR.8"]) == ("C", True)


def test_a_connection_that_speaks_something_else_is_closed(running):
    with socket.create_connection(("127.0.0.1", running[0].mllp_port)) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\n\r\n" + framed(hl7(tube("D", 0, COUNT, "D"))[0]))
        assert connection.recv(100) == b""


def test_connections_past_the_limit_are_closed_until_one_ends(running):
    port, message = running[0].mllp_port, framed(hl7(tube("E", 0, COUNT, "E"))[0])

    def is_served():
        with socket.create_connection(("127.0.0.1", port)) as connection:
            try:
                connection.sendall(message)
                return bool(connection.recv(100))
            except ConnectionError:
                return False

    with ExitStack() as stack:
        for _ in range(MOST_CONNECTIONS):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert not is_served()
    eventually(is_served)


def test_json_gets_its_verdicts_in_the_answer(running):
    _, client, _, _ = running
    rows = json.loads(story("F").write_json())
    first, again = (client.post("/api/results", json={"results": rows}).json() for _ in range(2))
    assert [verdict["status"] for verdict in first["verdicts"]] == ["not_checked", "passed", "passed", "flagged"]
    assert again == first | {"repeated": True}
    assert client.get("/api/verdicts", params={"specimen_id": "FW"}).json() == first["verdicts"][-1:]


def test_fhir_brings_results_and_context(running, tmp_path):
    _, client, _, database = running
    subject = {"subject": {"reference": "Patient/G"}}
    observations = [
        subject
        | {"resourceType": "Observation", "status": "preliminary", "code": {"text": row["analyte"]}}
        | {"specimen": {"reference": f"Specimen/{row['specimen_id']}"}, "valueQuantity": {"value": row["value"]}}
        | {"effectiveDateTime": row["collected_at"].isoformat()}
        for row in story("G").rows(named=True)
    ]
    dialysis = subject | {
        "resourceType": "Procedure",
        "status": "completed",
        "performedDateTime": "2026-03-01T09:00:00",
    }
    resources = [*observations, dialysis | {"code": {"coding": [{"code": "302497006"}]}}]
    answer = client.post("/api/fhir", content="\n".join(map(json.dumps, resources)))
    assert answer.json()["verdicts"][-1]["specimen_id"] == "GW"
    labvigil.export(database, context=tmp_path / "context.csv")
    assert "G,2026-03-01 09:00:00,dialysis" in (tmp_path / "context.csv").read_text()


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("results", '{"results": [{"patient_id": "H"}]}', 422, "results.0.collected_at: Field required"),
        ("results", "[" * 100_000, 422, "Invalid JSON"),
        ("fhir", '{"a": ' + "[" * 100_000, 422, "nested more deeply"),
        ("results", '{"merges": [{"old_patient_id": "\\u0000", "new_patient_id": "1"}]}', 422, "NUL"),
        ("hl7", " " * (MOST_BYTES + 1), 413, "over 16 MiB"),
    ],
    ids=["field", "deep JSON", "deep FHIR", "NUL", "long"],
)
def test_a_bad_request_is_refused_with_its_reason(running, path, body, status, words):
    answer = running[1].post(f"/api/{path}", content=body)
    assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text


def test_a_token_that_was_removed_is_refused(running):
    _, client, _, database = running
    headers = {"Authorization": f"Bearer {admin.add_token('brief', database=database)}"}
    assert client.post("/api/results", json={}, headers=headers).status_code == 200
    admin.remove_token("brief", database=database)
    assert client.post("/api/results", json={}, headers=headers).status_code == 401


def test_the_api_describes_itself_and_the_probes_count(running):
    server, client, _, _ = running
    text = client.get("/api/openapi.json").text
    assert set(re.findall(r"#/components/schemas/(\w+)", text)) == set(json.loads(text)["components"]["schemas"])
    client.post("/api/hl7", content=hl7(tube("I", 0, COUNT, "I"))[0])
    metrics = httpx.get(f"{server.url}/metrics", trust_env=False).text
    samples = {
        (s.name, *s.labels.values()): s.value for m in text_string_to_metric_families(metrics) for s in m.samples
    }
    assert samples["labvigil_checking",] == samples["labvigil_live", "drift"] == 1
    assert samples["labvigil_specimens", "not_checked"] >= 1 <= samples["labvigil_messages_total", "stored", "hl7"]


@contextmanager
def delivering(desk, lis, checking=lambda: True, **settings):
    desk.switch()
    with closing(line_to(load_settings({"lis": lis.settings | settings}).lis)) as line:
        yield Courier(desk.database, desk.known, line, checking)
    lis.stop()


@pytest.mark.parametrize("webhook", [False, True])
def test_a_refused_verdict_blocks_no_other_and_never_follows_its_revision(desk, webhook, saved):
    lis = Lis(webhook)
    lis.refusing = lambda said: said.get("specimen_id") == "AW" and int(said["revision"]) == 1
    with delivering(desk, lis, token_file=saved("secret\n", "token")) as courier:
        desk.send(*hl7(table(story("A"), tube("N", 0, COUNT, "N"))))
        courier.step()
        assert ([row.refusals for row in desk.rows(schema.outbox)], len(lis.about("N"))) == ([1], 1)
        desk.send(*hl7(tube("AW", 3, COUNT), "C"))
        courier.step()
    assert ([said["status"] for said in lis.about("AW")], desk.outbox) == (["passed"], [])
    assert not webhook or lis.heard[0]["authorization"] == "Bearer secret"


def test_there_is_no_heartbeat_unless_specimens_are_being_checked(desk):
    lis, checking = Lis(webhook=True), [False]
    with delivering(desk, lis, lambda: checking[0]) as courier:
        courier.step()
        assert not lis.heard
        checking[0] = True
        courier.step()
        desk.switch([])
        courier.step(), courier.step()
    assert [said["checking"] for said in lis.heard] == [True, False]


@pytest.mark.parametrize(
    ("host", "settings", "words"),
    [
        ("0.0.0.0", {}, "tls_certificate"),
        ("0.0.0.0", {"service": {"behind_proxy": True}}, "allowed_senders"),
        ("127.0.0.1", {"service": {"tls_certificate": "absent.pem"}}, "No such file"),
        ("127.0.0.1", {"lis": {"webhook": "http://lis.invalid/in"}}, "in the clear"),
    ],
)
def test_patient_data_goes_on_no_network_in_the_clear(model, tmp_path, host, settings, words):
    with (
        pytest.raises(labvigil.InputError, match=words),
        labvigil.serve(model=model, database=tmp_path / "db", host=host, settings=settings, **ANY_PORT),
    ):
        pass


def test_with_tls_only_allowed_senders_are_heard_and_the_lis_is_verified(model, tmp_path):
    authority, ours, theirs = trustme.CA(), ssl.create_default_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.configure_trust(ours)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    (certificate := authority.issue_cert("127.0.0.1")).configure_cert(theirs)
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    lis = Lis(tls=theirs)
    settings = {
        "service": {"tls_certificate": tmp_path / "own.pem", "allowed_senders": ["127.0.0.2"]},
        "lis": lis.settings | {"ca_certificate": tmp_path / "ca.pem"},
    }
    with labvigil.serve(model=model, database=tmp_path / "db", settings=settings, **ANY_PORT) as server:
        admin.live("all", database=tmp_path / "db")
        assert httpx.get(f"{server.url}/health", verify=ours, trust_env=False).json()["status"] == "ok"

        def connected(source):
            plain = socket.create_connection(("127.0.0.1", server.mllp_port), source_address=(source, 0))
            return ours.wrap_socket(plain, server_hostname="127.0.0.1")

        with pytest.raises(OSError, match=r"EOF|reset"):
            connected("127.0.0.3")
        with connected("127.0.0.2") as connection:
            connection.sendall(framed(hl7(tube("T", 0, COUNT))[0]))
            assert answers(connection, 1)[0]["MSA.1"] == "AA"
        eventually(lambda: lis.about("T"))
    lis.stop()


def test_a_port_that_is_taken_is_named(model, tmp_path):
    with (
        socket.create_server(("127.0.0.1", port := free_port())),
        pytest.raises(labvigil.InputError, match="--mllp-port"),
        labvigil.serve(model=model, database=tmp_path / "db", port=0, mllp_port=port),
    ):
        pass


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE orders (id)")
    with pytest.raises(labvigil.InputError, match="not a Labvigil database"):
        labvigil.load(steady(COUNT), database=tmp_path / "other.db")


def test_a_backup_restores_results_and_verdicts(desk, request, tmp_path):
    desk.send(*hl7(story("A")))
    if desk.database.file:
        admin.backup(restored := tmp_path / "copy.db", database=desk.url)
        assert restored.stat().st_mode & 0o077 == desk.database.file.stat().st_mode & 0o077 == 0
    else:
        restored, dump = request.getfixturevalue("postgres").new_database(), tmp_path / "dump"
        subprocess.run([Postgres.program("pg_dump"), "--format=custom", f"--file={dump}", desk.url], check=True)
        subprocess.run([Postgres.program("pg_restore"), f"--dbname={restored}", dump], check=True)
    assert_frame_equal(labvigil.export(restored), labvigil.export(desk.url))
    assert labvigil.replay("AW", database=restored)[0].same


def test_the_commands_work_on_a_running_service(running, command):
    server, _, lis, database = running
    send(server.mllp_port, *hl7(story("K")))
    eventually(lambda: lis.about("KW"))
    assert "results: the same" in command("replay", "KW", "--database", database).stdout
    assert "specimen 'KW', wrong_blood" in command("admin", "off", "--database", database).stdout
    eventually(lambda: lis.of_kind("heartbeat")[-1]["checking"] == "N")
    admin.live("all", database=database)
    refused = command("export", "--database", "absent.db", "--out", "results.csv")
    assert (refused.returncode, "no such database" in refused.stderr) == (2, True)
