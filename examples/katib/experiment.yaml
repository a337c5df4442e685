# kflua submit -f experiment.yaml --wait --local
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: parabola
spec:
  objective: { type: minimize, objectiveMetricName: loss }
  algorithm: { algorithmName: grid }
  parallelTrialCount: 2
  maxTrialCount: 4
  parameters:
    - name: x
      parameterType: int
      feasibleSpace: { min: "1", max: "4" }
  metricsCollectorSpec:
    collector: { kind: StdOut }
    source:
      filter: { metricsFormat: ['(\w+) is (-?\d+)'] }
  trialTemplate:
    primaryContainerName: training
    trialParameters: [{ name: x, reference: x }]
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: training
                image: busybox:1.36
                command: [sh, -c, "x=${trialParameters.x}; echo loss is $(((x - 3) * (x - 3) + 1))"]
