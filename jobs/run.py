"""Run the run job. `spark-submit jobs/run.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
