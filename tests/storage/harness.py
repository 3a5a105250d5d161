from ybload.options.settings import Settings
from ybload.storage.find import Finder


def find(*names, **options):
    return find_sources([str(name) for name in names], Settings.of(options))


def content(source):
    with source.open_stream() as stream:
        return b"".join(iter(lambda: stream.read(100_000), b""))


def find_sources(arguments, settings):
    return Finder(settings).find(arguments)
