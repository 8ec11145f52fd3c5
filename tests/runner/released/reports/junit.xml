<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="ruletest" tests="9" failures="1" errors="1" skipped="4">
  <testsuite name="numpy.rule" tests="9" failures="1" errors="1" skipped="4">
    <properties>
      <property name="level" value="quick" />
      <property name="seed" value="7" />
      <property name="platform" value="Linux-7.3.0-fc-v793-x86_64-with-glibc2.36" />
      <property name="versions" value="ruletest 0.1.0, python 3.11.7, numpy 2.4.6" />
      <property name="shard" value="1/1" />
      <property name="partial" value="false" />
    </properties>
    <testcase classname="numpy.rule.halved" name="primal" />
    <testcase classname="numpy.rule.halved" name="forward">
      <skipped type="skipped" message="there is no JVP of halved">SKIPPED  halved  numpy  forward  (float64, random 1, 6 examples)
  there is no JVP of halved</skipped>
    </testcase>
    <testcase classname="numpy.rule.halved" name="reverse">
      <skipped type="known" message="known: d out[0] / d a[0]:  rule -1.848299114   finite differences -3.696598229 +- 9e-14">KNOWN  halved  numpy  reverse  (float64, random 1, 3 examples)
  d out[0] / d a[0]:  rule -1.848299114   finite differences -3.696598229 +- 9e-14
  Everywhere the rule is 0.5 times the true value: look for a missing factor of 2.
  Note: The gradient is half of what it should be.
  Smallest input: a = [-1.8482991143398757, -1.7415428789803769, 0.8282597777614309]   Replay: ruletest run rules/a.py -k halved --backend numpy --level quick --seed 7

KNOWN  halved  numpy  reverse  (float64, special one)
  d out[0] / d a[0]:  rule 1   finite differences 2 +- 5e-14
  Everywhere the rule is 0.5 times the true value: look for a missing factor of 2.
  Note: The gradient is half of what it should be.
  Smallest input: a = [1.0, 1.0, 1.0]   Replay: ruletest run rules/a.py -k halved --backend numpy --level quick --seed 7

KNOWN  halved  numpy  reverse  (float64, special ties)
  d out[0] / d a[0]:  rule -1.848299114   finite differences -3.696598229 +- 9e-14
  Everywhere the rule is 0.5 times the true value: look for a missing factor of 2.
  Note: The gradient is half of what it should be.
  Smallest input: a = [-1.8482991143398757, -1.8482991143398757, -1.7415428789803769]   Replay: ruletest run rules/a.py -k halved --backend numpy --level quick --seed 7</skipped>
    </testcase>
    <testcase classname="numpy.rule.raises" name="primal" />
    <testcase classname="numpy.rule.raises" name="forward">
      <skipped type="skipped" message="there is no JVP of raises">SKIPPED  raises  numpy  forward  (float64, random 1, 6 examples)
  there is no JVP of raises</skipped>
    </testcase>
    <testcase classname="numpy.rule.raises" name="reverse">
      <error type="error" message="Differentiating in a raises NameError: name 'two' is not defined">ERROR  raises  numpy  reverse  (float64, random 1, 6 examples)
  Differentiating in a raises NameError: name 'two' is not defined
  at a.py:10, in &lt;lambda&gt;: raises.vjp(lambda x, dy: two * x.a * dy)
  Smallest input: a = [1.0]   Replay: ruletest run rules/a.py -k raises --backend numpy --level quick --seed 7</error>
    </testcase>
    <testcase classname="numpy.rule.tripled" name="primal" />
    <testcase classname="numpy.rule.tripled" name="forward">
      <skipped type="skipped" message="there is no JVP of tripled">SKIPPED  tripled  numpy  forward  (float64, random 1, 6 examples)
  there is no JVP of tripled</skipped>
    </testcase>
    <testcase classname="numpy.rule.tripled" name="reverse">
      <failure type="fail" message="d out[0] / d a[0]:  rule 3   finite differences 2 +- 5e-14">FAIL  tripled  numpy  reverse  (float64, random 1, 5 examples)
  d out[0] / d a[0]:  rule 3   finite differences 2 +- 5e-14
  Everywhere the rule is 1.5 times the true value: look for an extra factor of 3/2.
  Smallest input: a = [1.0]   Replay: ruletest run rules/a.py -k tripled --backend numpy --level quick --seed 7</failure>
    </testcase>
    <system-out>known.toml:10: The known failure of mended (numpy, rule) matches nothing. There is no such spec. Choose from: halved, raises, tripled.</system-out>
  </testsuite>
</testsuites>
