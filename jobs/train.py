"""Run the train job. `spark-submit jobs/train.py --help` lists its options."""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
