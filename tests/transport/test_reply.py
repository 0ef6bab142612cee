"""Our reader beside h11, on replies that are made of ordinary and odd pieces."""

import h11
from hypothesis import assume, given
from hypothesis import strategies as st

from trio_tasks._transport.reply import start_reading

STARTS = [
    *[b"HTTP/1.1 200 OK"] * 4,
    b"HTTP/1.1 202",
    b"HTTP/1.1 200  two  spaces ",
    b"HTTP/1.1 200 \x01\xe9",
    b"HTTP/1.1 999 Odd",
    b"HTTP/1.1 204 No Content",
    b"HTTP/1.1 205 Reset Content",
    b"HTTP/1.1 304 Not Modified",
    b"HTTP/1.1 102 Processing\r\nX: early\r\n\r\nHTTP/1.1 200 OK",
    b"HTTP/1.0 200 OK",
    b"HTTP/1.2 200 OK",
    b"HTTP/2.0 200 OK",
]
HEADERS = [
    b"X: a",
    b"X:",
    b"X:\ta \t",
    b"X: a\r\n b",
    b"X:\r\n b",
    b"X: \x01\x7f\xff",
    b"X: a\nY: b",
    b"Connection: close",
    b"Connection: keep-alive",
    b"Connection: upgrade\r\nUpgrade: h2",
    b"Content-Length: 2",
]
BODIES = [
    b"\r\nok",
    b"Content-Length: 0\r\n\r\n",
    b"Content-Length: 2\r\n\r\nok",
    b"content-length:  002 \r\n\r\nok",
    b"Content-Length: 2\r\n\r\nok and more",
    b"Transfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n",
    b"Transfer-Encoding: CHUNKED\r\n\r\n2 \r\nok\r\n0\r\n\r\n",
    b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nok\r\n0\r\nX: late\r\n\r\n",
]


def read_with_h11(method, data):
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
    parser.receive_data(data)
    parser.receive_data(b"")
    body = b""
    while True:
        match event := parser.next_event():
            case h11.Response():
                head = event
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                return head.status_code, head.reason, head.headers.raw_items(), body


def read_with_ours(method, first, *rest):
    reader = start_reading(method, first)
    for part in [*filter(None, rest), b""]:
        if not reader.is_complete:
            reader.feed(part)
    assert reader.is_complete
    return reader.status, reader.reason, reader.headers, bytes(reader.body)


@given(
    st.sampled_from(["GET", "POST", "HEAD"]),
    st.sampled_from(STARTS),
    st.lists(st.sampled_from(HEADERS), max_size=2),
    st.sampled_from(BODIES),
    st.integers(0, 60),
)
def test_whatever_h11_reads_is_read_alike_however_it_is_split(method, start, headers, body, late):
    data = b"\r\n".join([start, *headers, body])
    try:
        expected = read_with_h11(method, data)
    except h11.RemoteProtocolError:
        assume(False)
    split = max(len(data) - late, 1)
    assert read_with_ours(method, data[:split], data[split:]) == expected
