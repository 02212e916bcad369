"""The files of pairs that an eval or a service's shadow runs save."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from control_plane.common.record_files import RecordError
from runtime_agent.common.files import append_line, write_private_file
from runtime_agent.protocol.shadow import JUDGE_REASON, PairResult
from runtime_agent.shadow.pairs import PAIR_FORMAT, Pair, encode_pair

_decode = msgspec.json.Decoder(Pair).decode


def read_pairs(path: Path) -> Iterator[Pair]:
    """Yield the pairs in `path`. An unfinished last line is left out. Raises `RecordError`."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                pair = _decode(line.removeprefix(b"\xef\xbb\xbf"))
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                if not line.endswith(b"\n") and number > 1:
                    return
                raise RecordError(path, f"this is not a saved pair: {error}", number) from None
            if pair.pair_format != PAIR_FORMAT:
                raise RecordError(path, f"pair_format must be {PAIR_FORMAT}, got {pair.pair_format}", number)
            yield pair


def write_pairs(path: Path, pairs: Iterable[Pair]) -> None:
    """Replace `path` with `pairs`. Only its owner can read it, since it holds prompts."""
    write_private_file(path, b"".join(map(encode_pair, pairs)))


class ResumeFile:
    """The pairs of a run that has not reached a verdict, by digest."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.pairs = {pair.digest or "": pair for pair in (read_pairs(path) if path.exists() else ())}

    def is_final(self, digest: str, judge_name: str | None) -> bool:
        """Whether a case needs no more calls. A call that failed is made again."""
        pair = self.pairs.get(digest)
        return bool(
            pair and pair.result.outcome and pair.judge == judge_name and not pair.draft.answer.failure
        )

    def rewrite_file(self) -> None:
        """Write the file anew, which removes a line that a killed run left unfinished."""
        write_pairs(self.path, self.pairs.values())

    def add_pair(self, pair: Pair) -> None:
        """Save a pair that has finished."""
        self.pairs[pair.digest or ""] = pair
        append_line(str(self.path), encode_pair(pair))

    def discard_verdicts(self) -> None:
        """Keep the answers, and have the next run ask the judge again."""
        for digest, pair in self.pairs.items():
            if pair.result.reason == JUDGE_REASON:
                self.pairs[digest] = msgspec.structs.replace(pair, result=PairResult(None, JUDGE_REASON))
        self.rewrite_file()
