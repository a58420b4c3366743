"""The routes."""

import math
import time
from typing import Any

from flask import Flask, abort, jsonify, request, send_file
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from werkzeug import Response
from werkzeug.exceptions import HTTPException

from edgepacb.net.topics import SENSOR_PREFIX
from edgepacb_server.serving.events.table import Event
from edgepacb_server.serving.events.timeline import MAX_LISTED, EventLog, EventQuery
from edgepacb_server.serving.feeds import Feed
from edgepacb_server.serving.monitoring.metrics import registry
from edgepacb_server.serving.monitoring.status import snapshot
from edgepacb_server.serving.page.access import Access
from edgepacb_server.serving.page.history import Trends
from edgepacb_server.serving.page.latest import LatestScenes
from edgepacb_server.serving.server import Server
from edgepacb_server.serving.views import View

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def make_app(server: Server, latest: LatestScenes, access: Access, timeline: EventLog | None, history: Trends) -> Flask:
    app = Flask(__name__)
    app.before_request(lambda: access.check(request))
    app.register_error_handler(HTTPException, lambda error: _text(error.description, error.code))

    @app.after_request
    def harden(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers["Cross-Origin-Resource-Policy"] = "cross-origin" if "key" in request.args else "same-origin"
        return response

    _add_monitoring(app, server)
    _add_feeds(app, server, latest, history)
    _add_events(app, server, access, timeline)
    return app


def _add_monitoring(app: Flask, server: Server) -> None:
    collectors = registry(server)

    @app.get("/health")
    def health() -> Response:
        return _text(trouble, 503) if (trouble := server.trouble) else _text("ok")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(collectors), content_type=CONTENT_TYPE_LATEST)

    @app.get("/status")
    def status() -> Response:
        return jsonify(snapshot(server))


def _add_feeds(app: Flask, server: Server, latest: LatestScenes, history: Trends) -> None:
    """A feed's name may be any text, so it is a parameter and never part of a path."""

    def named_feed() -> Feed:
        return server.pipeline.feeds.by_name.get(request.args.get("feed", "")) or abort(404, "There is no such feed.")

    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/site")
    def site() -> Response:
        status = snapshot(server)
        for each in status["feeds"]:
            if scene := latest.by_feed.get(each["feed"]):
                each.update(seen_at=scene.captured_at, words=scene.words)
            if not each["sessions"] and each["sensor"].startswith(SENSOR_PREFIX):
                each["by_packets"] = True
        changes = server.events.tracker.changes if server.events else None
        shown = {key: status[key] for key in ("trouble", "warnings", "feeds")}
        return jsonify(
            shown | {"now": time.time(), "changes": changes, "address": server.sessions.listener.address.url}
        )

    @app.get("/feed")
    def feed() -> Response:
        pair = (feed := named_feed()).last_pair
        return jsonify(history=history.of(feed), paired_at=pair and pair[0] / 1000)

    @app.get("/feed/<any(latest, seen, original):which>.jpg")
    def feed_picture(which: str) -> Response:
        scene, pair = latest.by_feed.get((feed := named_feed()).name), feed.last_pair
        if scene and which == "latest":
            return _jpeg(scene.view.jpeg())
        if not (scene and pair and pair[1].shape == scene.frame.shape):
            abort(404, "This feed has no such picture yet.")
        return _jpeg(View(pair[1] if which == "seen" else pair[2], scene.view.spec, scene.size).jpeg())


def _add_events(app: Flask, server: Server, access: Access, timeline: EventLog | None) -> None:
    def kept() -> EventLog:
        return timeline or abort(404, "With --results off, no events are kept.")

    def found(key: str) -> Event:
        return kept().event(key) or abort(404, "There is no such event; it may have been pruned.")

    def shown(event: Event) -> dict[str, Any]:
        return event.as_json() | {"picture": access.picture_url(event.id)}

    @app.get("/events")
    def events() -> Response:
        return jsonify(list(map(shown, kept().events(_filter()))))

    @app.get("/gaps")
    def gaps() -> Response:
        return jsonify(kept().gaps(_filter()))

    @app.get("/events/<key>")
    def event(key: str) -> Response:
        return jsonify(shown(found(key)))

    @app.get("/events/<key>/picture.jpg")
    def event_picture(key: str) -> Response:
        return _jpeg(kept().picture(key) or abort(404, "There is no such event; it may have been pruned."))

    @app.route("/events/<key>/fetch", methods=["GET", "POST"])
    def fetch(key: str) -> Response:
        event = found(key)
        if request.method == "POST":
            server.sessions.clips.ask(event, whole="size" not in request.args)
        return jsonify(server.sessions.clips.state(event.id) or abort(404, "No one has asked for this clip."))

    @app.get("/events/<key>/clip")
    def clip(key: str) -> Response:
        path = server.sessions.clips.file(found(key).id) or abort(404, "This clip has not been fetched.")
        return send_file(path.absolute(), as_attachment=True)


def _filter() -> EventQuery:
    args = request.args
    try:
        since, until = float(args.get("since") or "-inf"), float(args.get("until") or "inf")
        limit = int(args.get("limit") or EventQuery().limit)
    except ValueError:
        since = until = limit = 0
    if not 1 <= limit <= MAX_LISTED or math.isnan(since) or math.isnan(until):
        abort(400, f"Give since and until in Unix seconds, and a limit from 1 to {MAX_LISTED}.")
    class_name = args.get("class") or args.get("class_name") or None
    return EventQuery(args.get("feed") or None, class_name, since, until, args.get("before", ""), limit)


def _text(words: str | None, status: int | None = 200) -> Response:
    return Response(f"{words}\n".encode(errors="replace"), status, content_type="text/plain; charset=utf-8")


def _jpeg(content: bytes) -> Response:
    return Response(content, content_type="image/jpeg")
