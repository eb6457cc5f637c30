<!-- Only a list of what the broker needs on its class path. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>ogham</groupId>
  <artifactId>e2e-kafka</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>4.3.1</version>
    </dependency>
  </dependencies>
</project>
