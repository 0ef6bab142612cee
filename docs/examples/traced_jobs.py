import contextlib

import trio
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import trio_tasks
from trio_tasks.testing import FakeDirectory, serve
from trio_tasks.users import NewUser, create_user

provider, exporter = TracerProvider(), InMemorySpanExporter()  # Use your own exporter.
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("directory")


@contextlib.contextmanager
def traced(job):
    with tracer.start_as_current_span("job", attributes={"job.items": len(job.indexes)}) as span:
        try:
            yield
        finally:
            for outcome in job.outcomes:
                if not isinstance(outcome, trio_tasks.Succeeded):
                    span.set_status(trace.StatusCode.ERROR, str(outcome.error))  # Its secrets are masked.


async def note_request(request):  # It runs in the job's task, so the job's span is the current one.
    trace.get_current_span().add_event(request.method)


async def main():
    users, hooks = [NewUser("ada", "ada@example.org"), NewUser("bob", "nowhere")], {"request": [note_request]}
    async with (
        serve(FakeDirectory(duration=0)) as url,
        trio_tasks.open_client(url, around_job=traced, event_hooks=hooks) as client,
    ):
        with tracer.start_as_current_span("import") as whole:
            async with client.map(create_user, users) as batch:
                async for _ in batch:
                    pass
    jobs = [span for span in exporter.get_finished_spans() if span.parent == whole.get_span_context()]
    for span in sorted(jobs, key=lambda span: len(span.events)):
        print(span.name, span.status.description or "ok", [event.name for event in span.events])


trio.run(main)
