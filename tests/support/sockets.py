"""Raw HTTP over sockets, for requests that a client library would not send."""

import http.client
import socket


def connect_socket(client, receive_buffer_bytes=None):
    """Open a socket to the server of `client`."""
    connection = socket.socket()
    connection.settimeout(60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if receive_buffer_bytes:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_buffer_bytes)
    connection.connect((client.base_url.host, client.base_url.port))
    return connection


def build_request_head(request_line, *headers):
    lines = [f"{request_line} HTTP/1.1", "host: x", "content-type: application/json", *headers]
    return "\r\n".join([*lines, "", ""]).encode()


def build_sized_request(request_line, body, *headers):
    return build_request_head(request_line, f"content-length: {len(body)}", *headers) + body


def build_chunked_request(request_line, body, *headers):
    chunks = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    return build_request_head(request_line, "transfer-encoding: chunked", *headers) + chunks


def read_response(stream):
    """Read the status, headers and body of the next response from a socket's file object."""
    status = int(stream.readline().split()[1])
    headers = http.client.parse_headers(stream)
    return status, headers, stream.read(int(headers["content-length"]))
