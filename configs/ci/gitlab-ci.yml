# Copy into .gitlab-ci.yml. The rank at fault is the one failure in the pipeline's test report.
train:
  image: python:3.12
  script:
    # The wheel that scripts/package builds, kept with your project.
    - pip install torch numpy wheels/ranklaunch-*.whl
    - launch --nproc 2 --label --timeout 20m --hang-timeout 2m --junit launch-junit.xml train.py
  artifacts:
    when: always
    reports:
      junit: launch-junit.xml
