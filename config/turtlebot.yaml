# A TurtleBot 3 with a 5 Hz lidar, driven by teleop or a policy. It has no reward or bumper topic.
buffer: {capacity: 500000}
step: {rate: 10}  # a fixed grid; add `trigger: scan` to step on each scan instead
observation:
  vel:
    topic: /odom
    fields: [twist.twist.linear.x, twist.twist.angular.z]
    bounds: [-4, 4]  # a step with a value outside is dropped
    dtype: float32
  scan: {topic: /scan, shape: 360, dtype: float32, max_age: 0.5}  # no return: range_max
action:
  topic: /cmd_vel  # Twist or TwistStamped
  fields: [linear.x, angular.z]
  dtype: float32
  when_silent: hold  # teleop publishes only on a key press
events:
  collision: {when: "min(next.scan) < 0.14"}
  near_miss: {when: "min(next.scan) < 0.25"}
reward: {expression: "0.1 * next.vel[0] - 10 * collision", version: forward-v1}
episode: {max_steps: 600}
rare: {before: 20, after: 10}
labels:
  policy_version: /policy_version  # a String; the latest value goes with each step
provenance: {robot: tb3-01}
