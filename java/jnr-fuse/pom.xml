<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>shunt</groupId>
    <artifactId>shunt-parent</artifactId>
    <version>0.1.0</version>
  </parent>

  <artifactId>shunt-jnr-fuse</artifactId>
  <description>The public classes of jnr-fuse, served by Shunt</description>

  <dependencies>
    <dependency>
      <groupId>shunt</groupId>
      <artifactId>shunt</artifactId>
      <version>${project.version}</version>
    </dependency>
    <!-- The same three that jnr-fuse gives its users. -->
    <dependency>
      <groupId>com.github.jnr</groupId>
      <artifactId>jnr-ffi</artifactId>
      <version>2.2.16</version>
    </dependency>
    <dependency>
      <groupId>com.github.jnr</groupId>
      <artifactId>jnr-posix</artifactId>
      <version>3.1.19</version>
    </dependency>
    <dependency>
      <groupId>com.github.jnr</groupId>
      <artifactId>jnr-constants</artifactId>
      <version>0.10.4</version>
    </dependency>
  </dependencies>
</project>
