from trio_tasks import Operation
from trio_tasks.dialects import Described, Description, Polling, Reading

start_query = Operation("POST", "/jobs", idempotency_field="jobReference.jobId")
dialect = Described(
    Description(
        name="queries",
        poll=Polling(url="/jobs/{sent.jobReference.jobId}"),
        status=Reading(state="body.state", succeeded="DONE", result="body.rows"),
    )
)
