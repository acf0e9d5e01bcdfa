"""TLS in front of servers that have none, so that a client gets through only by using it."""

import asyncio
import ssl
import struct
import threading
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tickbook.stack.network import LOOPBACK

POSTGRES_SSL_REQUEST = struct.pack("!ii", 8, 80877103)


class Authority:
    """Writes its own certificate, and one for loopback that serves both ends."""

    def __init__(self, folder):
        folder.mkdir()
        self.root, self.certificate, self.key = (folder / n for n in ("ca.pem", "pem", "key"))
        self._signer, holder = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        signs = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self._issue(self.root, "authority", self._signer, x509.BasicConstraints(True, 0), signs)
        address = x509.SubjectAlternativeName([x509.IPAddress(ip_address(LOOPBACK))])
        self._issue(self.certificate, "loopback", holder, address)
        form = (serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.key.write_bytes(holder.private_bytes(serialization.Encoding.PEM, *form))

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, self.key)
        context.load_verify_locations(self.root)
        return context

    def _issue(self, path, name, holder, *extensions):
        now, day = datetime.now(UTC), timedelta(days=1)
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={n}") for n in ("authority", name))
        draft = x509.CertificateBuilder(
            issuer, subject, holder.public_key(), x509.random_serial_number(), now - day, now + day
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(holder.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key()),
            *extensions,
        ):
            draft = draft.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        signed = draft.sign(self._signer, hashes.SHA256())
        path.write_bytes(signed.public_bytes(serialization.Encoding.PEM))


class Proxies:
    """`postgres` and `temporal` are their addresses. Temporal's asks for a client certificate."""

    def __init__(self, authority, postgres_socket, temporal_address):
        self._postgres_socket, self._temporal_address = postgres_socket, temporal_address
        self._context, self._mutual = authority.server_context(), authority.server_context()
        self._mutual.verify_mode = ssl.CERT_REQUIRED
        self._mutual.set_alpn_protocols(["h2"])
        self._listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve()], daemon=True)
        self._thread.start()
        assert self._listening.wait(30)

    def close(self):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join(30)

    async def _serve(self):
        self._loop, self._closing = asyncio.get_running_loop(), asyncio.Event()
        servers = [
            await asyncio.start_server(self._to_postgres, LOOPBACK, 0),
            await asyncio.start_server(self._to_temporal, LOOPBACK, 0, ssl=self._mutual),
        ]
        self.postgres, self.temporal = (
            f"{LOOPBACK}:{server.sockets[0].getsockname()[1]}" for server in servers
        )
        self._listening.set()
        await self._closing.wait()
        for server in servers:
            server.close()

    async def _to_postgres(self, reader, writer):
        with closing(writer), suppress(OSError, EOFError):
            if await reader.readexactly(8) == POSTGRES_SSL_REQUEST:
                writer.write(b"S")
                await writer.start_tls(self._context)
                await join(
                    reader, writer, *await asyncio.open_unix_connection(self._postgres_socket)
                )

    async def _to_temporal(self, reader, writer):
        await join(
            reader, writer, *await asyncio.open_connection(*self._temporal_address.split(":"))
        )


async def join(near_reader, near_writer, far_reader, far_writer):
    await asyncio.gather(pump(near_reader, far_writer), pump(far_reader, near_writer))


async def pump(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)
            await writer.drain()
