"""Send results, context and merges, and get the verdicts back.

Anything but status 200 with a verdict for a specimen means that it has not been checked.
"""

from typing import Annotated, Any

import anyio
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from labvigil.formats.messages.live import LONGEST_NAME, MOST_BYTES, Form
from labvigil.service import accounts
from labvigil.service.intake import TOO_LONG
from labvigil.service.patients import going_by
from labvigil.service.records import revisions_of
from labvigil.service.running import Service
from labvigil.service.store.histories import latest_verdicts, specimens_by
from labvigil.service.store.schema import parts
from labvigil.service.verdict import Verdict
from labvigil.service.web.visits import Running, body_of

_PATIENCE = 10  # seconds, for a verdict
_WAITERS = anyio.CapacityLimiter(32)  # apart from the pages' threads
_PARTS = sa.select(parts.c.given_id, parts.c.patient_id).where(parts.c.message == sa.bindparam("message"))


class Answer(BaseModel):
    message: int = Field(description="The number under which it is stored.")
    repeated: bool = Field(description="It had been sent before, and changed nothing.")
    verdicts: list[Verdict] = Field(description="The latest, for each of its specimens.")


class Problem(BaseModel):
    detail: str


def _sender(
    service: Running, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> str:
    with service.database.reading() as connection:
        if name := given and accounts.token_name(connection, given.credentials):
            return name
    words = 'The API needs a token, sent as "Authorization: Bearer TOKEN". labvigil admin add-token makes one.'
    raise HTTPException(401, words, {"WWW-Authenticate": "Bearer"})


Sender = Annotated[str, Depends(_sender)]
router = APIRouter(prefix="/api", responses={401: {"model": Problem, "description": "No valid token."}})


def _taking(kind: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {
        "response_model_exclude_none": True,
        "openapi_extra": {"requestBody": {"required": True, "content": {kind: {"schema": schema}}}},
        "responses": {
            202: {"model": Answer, "description": f"Stored, but not checked within {_PATIENCE} s. Send it again."},
            413: {"model": Problem, "description": "Too long."},
            422: {"model": Problem, "description": "It cannot be read. It is kept, with this reason."},
            503: {"model": Problem, "description": "Not stored. Send it again."},
        },
    }


@router.post("/results", **_taking("application/json", {"$ref": "#/components/schemas/Submission"}))
async def send_results(request: Request, response: Response, service: Running, sender: Sender) -> Answer:
    """Results, context and merges, with the columns of the results table and the context table."""
    return await _take("json", request, response, service, sender)


@router.post("/fhir", **_taking("application/fhir+json", {"type": "object"}))
async def send_fhir(request: Request, response: Response, service: Running, sender: Sender) -> Answer:
    """A FHIR R4 Bundle, a single resource, or NDJSON. References are followed within the one request."""
    return await _take("fhir", request, response, service, sender)


@router.post("/hl7", **_taking("text/plain", {"type": "string"}))
async def send_hl7(request: Request, response: Response, service: Running, sender: Sender) -> Answer:
    """One or more HL7 v2 messages."""
    return await _take("hl7", request, response, service, sender)


@router.get("/verdicts", response_model_exclude_none=True)
def revisions(
    service: Running, _: Sender, specimen_id: Annotated[str, Query(max_length=2 * LONGEST_NAME, pattern="^[^\x00]+$")]
) -> list[Verdict]:
    """Every revision for a specimen's id, or a verdict's, oldest first. None means that it has not been checked."""
    with service.database.reading() as connection:
        return [Verdict(**row.body) for row in revisions_of(connection, specimen_id)]


async def _take(form: Form, request: Request, response: Response, service: Service, sender: str) -> Answer:
    body = await body_of(request, MOST_BYTES, TOO_LONG)
    answer, response.status_code = await anyio.to_thread.run_sync(
        _answer, service, form, body, sender, limiter=_WAITERS
    )
    return answer


def _answer(service: Service, form: Form, body: bytes, sender: str) -> tuple[Answer, int]:
    receipt = service.receive(form, body, sender)
    done = None if receipt.refusal else service.wait_for(receipt.message, _PATIENCE)
    if refusal := receipt.refusal or (done and done.reason):
        raise HTTPException(422, refusal)
    answer = Answer(message=receipt.message, repeated=receipt.repeated, verdicts=[])
    if not done:
        return answer, 202
    with service.database.reading() as connection:
        said = connection.execute(_PARTS, {"message": receipt.message}).all()
        goes_by = going_by(connection, (part.patient_id for part in said))
        own = {(part.given_id, goes_by.get(part.patient_id, part.patient_id)) for part in said}
        standing = specimens_by(connection, "given_id", (part.given_id for part in said))
        ids = [one.specimen_id for one in standing if (one.given_id, one.patient_id) in own]
        latest = latest_verdicts(connection, ids)
    answer.verdicts = [Verdict(**latest[name].body) for name in ids if name in latest]
    return answer, 200
