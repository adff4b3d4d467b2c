"""Run the prepare job. `spark-submit jobs/prepare.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:]]))
