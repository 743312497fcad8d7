# The recorder and the actor both run with this file.
buffer: {capacity: 100000}
step: {by: env, rate: 10}
observation:
  joints: {topic: joint_states, joints: [shoulder, elbow, wrist], dtype: float32}
  tool: {tf: [base, tool], topic: tf, dtype: float32}
  target: {topic: target, fields: [point.x, point.y], dtype: float32}
  camera: camera/compressed  # JPEG, kept as sent
action:  # what the arm executed, in radians a second
  topic: velocities
  shape: 3
  bounds: [-1, 1]
intervention:
  control: helping
  proposal: {topic: policy/velocities, shape: 3}
events:
  success: {when: "norm(next.tool[0:2] - next.target) < 0.02"}
reward: {expression: success}
episode: {reset_service: reset, terminate_on: [success], max_steps: 40}
rare: {events: [intervention]}
