"""Java, and libraries from Maven Central. The machine's own Java and Maven are used where they will do."""

import os
import re
import shutil
import ssl
import subprocess
from collections.abc import Sequence
from pathlib import Path

from stack import downloads
from stack.errors import InstallError
from stack.logs import with_log

OLDEST_JAVA = 17
DEPENDENCY_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1"
COPY_DEPENDENCIES = f"{DEPENDENCY_PLUGIN}:copy-dependencies"
DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>orderbox</groupId><artifactId>download</artifactId><version>1</version><packaging>pom</packaging>
  <dependencies>{}</dependencies>
</project>
"""


def installed_home() -> Path | None:
    if not (java := shutil.which("java")):
        return None
    # macOS has a `java` that only says that Java is missing; it matches neither pattern.
    report = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True).stderr
    version = re.search(r"java\.specification\.version = (\d+)", report)
    home = re.search(r"java\.home = (.+)", report)
    return Path(home[1]) if version and home and int(version[1]) >= OLDEST_JAVA else None


def downloaded_home() -> Path:
    return downloads.conda("java", "Java and Maven", "openjdk 21.*", "maven 3.*") / "lib" / "jvm"


def executable() -> Path:
    return (installed_home() or downloaded_home()) / "bin" / "java"


def libraries(name: str, title: str, artifacts: Sequence[str]) -> Path:
    """A directory with the jars of these `group:artifact:version` coordinates and of all that they need."""
    return _fetched(name, title, artifacts, artifacts, COPY_DEPENDENCIES)


def unpacked(name: str, title: str, archive: str) -> Path:
    """A directory with the contents of the archive `group:artifact:version:type:classifier`."""
    return _fetched(name, title, [archive], [], f"-Dartifact={archive}", f"{DEPENDENCY_PLUGIN}:unpack")


def _fetched(name: str, title: str, recipe: Sequence[str], artifacts: Sequence[str], *goal: str) -> Path:
    installed = installed_home()
    maven = shutil.which("mvn") if installed else None
    java_home = installed or downloaded_home()
    maven = maven or str(downloaded_home().parent.parent / "bin" / "mvn")

    def fill(directory: Path) -> None:
        log = directory / "maven.log"

        def run(*command: str | Path) -> None:
            with log.open("a") as output:
                environment = os.environ | {"JAVA_HOME": str(java_home)}
                result = subprocess.run(command, cwd=directory, env=environment, stdout=output, stderr=output)
            if result.returncode:
                raise InstallError(with_log(f"Maven could not download {title}", log))

        (directory / "pom.xml").write_text(POM.format("".join(DEPENDENCY.format(*a.split(":")) for a in artifacts)))
        options = ["-Dmaven.repo.local=../maven", "-DoutputDirectory=jars"]
        if not installed and (authorities := ssl.get_default_verify_paths().cafile):
            # A downloaded Java does not know a company's own certificate authority, which the machine trusts.
            run(java_home / "bin" / "java", Path(__file__).with_name("TrustStore.java"), authorities, "trusted.jks")
            options.append("-Djavax.net.ssl.trustStore=trusted.jks")
        # Without --update-snapshots, Maven remembers a failed download for a day.
        run(maven, "--batch-mode", "--strict-checksums", "--update-snapshots", *options, *goal)

    return downloads.cached(name, title, recipe, fill) / "jars"
