"""Run the tune job. `spark-submit jobs/tune.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["tune", *sys.argv[1:]]))
