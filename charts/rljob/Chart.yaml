apiVersion: v2
name: rljob
description: An operator that trains reinforcement-learning agents across GPUs and hosts from one manifest
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [reinforcement-learning, operator, gpu]
