"""Verification of a camera's TLS certificate, which FFmpeg leaves off unless it is asked."""

import socket
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import av

from edgepacb.errors import InputError, UsageError
from edgepacb.sources.options import SourceOptions

_PORTS = {"https": 443, "rtsps": 322}
_VERIFIES_RTSPS = (62,)  # libavformat of FFmpeg 8. Earlier ones take the options for RTSP and ignore them
_PLAYLISTS = {"hls", "dash", "concat", "imf"}  # FFmpeg fetches their parts, password and all, without verifying


class Verification:
    """What a camera's certificate is checked against: the system's authorities, a CA file, or nothing."""

    def __init__(self, address: str, options: SourceOptions) -> None:
        self._address = address
        self._scheme = address.partition("://")[0]
        self._insecure = options.camera_insecure
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # PyAV's wheels bring their own TLS library, which does not know where this system keeps its authorities.
        self._ca_file = ssl.get_default_verify_paths().cafile
        if options.camera_ca is not None:
            if self._scheme not in _PORTS:
                raise UsageError("--camera-ca applies only over TLS; give the camera's https:// or rtsps:// URL")
            self._ca_file = str(Path(options.camera_ca).expanduser())
        if not self.required:
            return
        if self._scheme == "rtsps" and av.library_versions["libavformat"] < _VERIFIES_RTSPS:
            raise InputError("FFmpeg before 8 cannot verify rtsps; install PyAV's wheel, or give --camera-insecure")
        try:
            if self._ca_file:
                self._context.load_verify_locations(self._ca_file)
            else:
                self._context.load_default_certs()
        except OSError as error:
            raise UsageError(
                f"cannot read certificates from {self._ca_file} ({error.strerror}); give --camera-ca a PEM file"
            ) from None

    @property
    def required(self) -> bool:
        return self._scheme in _PORTS and not self._insecure

    def ffmpeg_options(self) -> dict[str, str]:
        """For any URL, since a plain one may redirect to TLS."""
        if self._insecure:
            return {"tls_verify": "0"}
        options = {"tls_verify": "1"}
        if self._ca_file:
            options["ca_file"] = self._ca_file
        if self.required:
            options["format_whitelist"] = ",".join(av.formats_available - _PLAYLISTS)
        return options

    def fault(self, timeout: float) -> str | None:
        """What is wrong with the certificate. FFmpeg says only "I/O error", so this shakes hands again, and no more."""
        if not self.required:
            return None
        with suppress(OSError, ValueError):
            url = urlsplit(self._address)
            with socket.create_connection((url.hostname, url.port or _PORTS[self._scheme]), timeout) as link:
                try:
                    self._context.wrap_socket(link, server_hostname=url.hostname).close()
                except ssl.SSLCertVerificationError as error:
                    return error.verify_message.rstrip(".")
        return None
