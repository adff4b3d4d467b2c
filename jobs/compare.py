"""Run the compare job. `spark-submit jobs/compare.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
