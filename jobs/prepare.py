"""spark-submit jobs/prepare.py --help"""

import sys

from sparkml_course.workflow.command import main

if __name__ == "__main__":
    sys.exit(main(["prepare", *sys.argv[1:]]))
